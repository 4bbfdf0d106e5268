//! Whether a dynamic snapshot can start, and from what.

use crate::api::{Claim, Class, CsiVolume, Id, Kind, Object, SecretName, Snapshot, SnapshotSource, Volume, names};
use crate::plan::{Cause, Fault, Stage, View, parameters};

pub struct ContentTemplate<'a> {
    pub class: &'a Class,
    /// Never empty, and all of the class's driver.
    pub sources: Vec<SourceVolume<'a>>,
    pub secret: Option<SecretName>,
}

pub struct SourceVolume<'a> {
    pub claim: &'a Claim,
    pub volume: &'a Volume,
    pub csi: &'a CsiVolume,
}

pub fn template<'a>(view: &View<'a>, snapshot: &Snapshot) -> Result<ContentTemplate<'a>, Box<Fault>> {
    let at = |stage| move |cause| Box::new(Fault { family: snapshot.meta.family(), stage, cause });
    let (class, sources) = match snapshot.class_id() {
        Some(id) => (
            named_class(view, id).map_err(at(Stage::GetClass))?,
            sources(view, snapshot).map_err(at(Stage::CreateContent))?,
        ),
        None => {
            let sources = sources(view, snapshot).map_err(at(Stage::DefaultClass))?;
            (default_class(view, snapshot, &sources).map_err(at(Stage::DefaultClass))?, sources)
        }
    };
    let secret = check(snapshot, class, &sources).map_err(at(Stage::CreateContent))?;
    Ok(ContentTemplate { class, sources, secret })
}

fn named_class<'a>(view: &View<'a>, id: Id) -> Result<&'a Class, Cause> {
    view.cache.get(&id)?.ok_or(Cause::ClassMissing(id))
}

fn default_class<'a>(view: &View<'a>, snapshot: &Snapshot, sources: &[SourceVolume]) -> Result<&'a Class, Cause> {
    let mut drivers: Vec<_> =
        sources.iter().map(|source| (source.claim.meta.id.clone(), source.csi.driver.clone())).collect();
    drivers.sort_by(|a, b| a.1.cmp(&b.1));
    drivers.dedup_by(|a, b| a.1 == b.1);
    let [(_, driver)] = &drivers[..] else { return Err(Cause::MixedDrivers(drivers)) };
    let classes = view.cache.all::<Class>(Kind::Class(snapshot.meta.family()).everywhere());
    match classes.filter(|class| class.is_default && class.driver == *driver).collect::<Vec<_>>()[..] {
        [] => Err(Cause::NoDefaultClass { driver: driver.clone() }),
        [class] => Ok(class),
        ref many => Err(Cause::DefaultClasses {
            driver: driver.clone(),
            classes: many.iter().map(|class| class.meta.id.name.clone()).collect(),
        }),
    }
}

fn sources<'a>(view: &View<'a>, snapshot: &Snapshot) -> Result<Vec<SourceVolume<'a>>, Cause> {
    let claims = claims(view, snapshot)?;
    let unbound: Vec<_> =
        claims.iter().filter(|claim| claim.volume_id().is_none()).map(|claim| claim.meta.id.clone()).collect();
    if !unbound.is_empty() {
        return Err(Cause::ClaimsUnbound(unbound));
    }
    claims.into_iter().filter_map(|claim| Some(source(view, claim, claim.volume_id()?))).collect()
}

fn claims<'a>(view: &View<'a>, snapshot: &Snapshot) -> Result<Vec<&'a Claim>, Cause> {
    let id = &snapshot.meta.id;
    let mut claims = Vec::new();
    match &snapshot.source {
        SnapshotSource::Claim(name) => {
            let id = Kind::Claim.within(&id.namespace, name.clone());
            claims.push(view.cache.get(&id)?.ok_or(Cause::ClaimMissing(id))?);
        }
        SnapshotSource::Claims(selector) => {
            if let Some(key) = selector.invalid_key() {
                return Err(Cause::BadSelector { key: key.clone() });
            }
            for object in view.cache.objects_in(id.neighbours(Kind::Claim)) {
                match object {
                    Object::Claim(claim) if selector.matches(&claim.labels) => claims.push(&**claim),
                    // It might be selected, and a group that silently lacks a volume is a lost backup.
                    Object::Unreadable(unreadable) => return Err((&**unreadable).into()),
                    _ => {}
                }
            }
        }
        SnapshotSource::Content(_) => {}
    }
    if claims.is_empty() { Err(Cause::NothingSelected { namespace: id.namespace.clone() }) } else { Ok(claims) }
}

fn source<'a>(view: &View<'a>, claim: &'a Claim, volume_id: Id) -> Result<SourceVolume<'a>, Cause> {
    let id = || claim.meta.id.clone();
    if claim.meta.is_terminating() && !claim.meta.has(names::CLAIM_AS_SOURCE) {
        return Err(Cause::ClaimTerminating(id()));
    }
    let points_back = |volume: &&Volume| {
        volume
            .claim
            .as_ref()
            .is_some_and(|to| to.id == claim.meta.id && to.uid.as_ref().is_none_or(|uid| *uid == claim.meta.uid))
    };
    let Some(volume) = view.cache.get(&volume_id)?.filter(points_back) else {
        return Err(Cause::VolumeMisbound { claim: id(), volume: volume_id });
    };
    let csi = volume.csi.as_ref().ok_or_else(|| Cause::NotCsi { claim: id(), volume: volume_id })?;
    Ok(SourceVolume { claim, volume, csi })
}

/// Refuses what the sidecar would refuse later, so that a snapshot that cannot start never holds its claim.
fn check(snapshot: &Snapshot, class: &Class, sources: &[SourceVolume]) -> Result<Option<SecretName>, Cause> {
    let strangers = sources.iter().filter(|source| source.csi.driver != class.driver);
    let claims: Vec<_> = strangers.map(|source| (source.claim.meta.id.clone(), source.csi.driver.clone())).collect();
    if !claims.is_empty() {
        return Err(Cause::WrongDriver { class: class.meta.id.clone(), driver: class.driver.clone(), claims });
    }
    parameters::for_driver(class)
        .and_then(|_| parameters::call_secret(class, &snapshot.content_id(), &snapshot.meta.id))
        .map_err(|why| Cause::BadParameter { class: class.meta.id.clone(), why })
}
