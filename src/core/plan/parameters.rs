//! What a class's parameters mean: which go to the driver, and which name secrets.

use super::settings::Settings;
use crate::api::text::{is_dns_label, is_dns_subdomain};
use crate::api::{Class, CreateRequest, Family, Id, Parameters, SecretName, Text, Uid};

const RESERVED: &str = "csi.storage.k8s.io/";
/// Each of these has a `-name` and a `-namespace` key.
const SECRETS: [&str; 4] =
    ["snapshotter-secret", "snapshotter-list-secret", "group-snapshotter-secret", "group-snapshotter-get-secret"];

/// The parameters that go to the driver. An error says what is wrong with the class.
pub fn for_driver(class: &Class) -> Result<Parameters, Text> {
    let is_secret = |key: &str| {
        key.strip_suffix("-name").or(key.strip_suffix("-namespace")).is_some_and(|key| SECRETS.contains(&key))
    };
    let mut parameters = Parameters::new();
    for (key, value) in &class.parameters {
        match key.strip_prefix(RESERVED) {
            None => drop(parameters.insert(key.clone(), value.clone())),
            Some(reserved) if is_secret(reserved) => {}
            Some(_) => {
                return Err(format!("found unknown parameter key \"{key}\" with reserved namespace {RESERVED}").into());
            }
        }
    }
    Ok(parameters)
}

pub fn create_request(
    settings: &Settings,
    class: &Class,
    content: &Id,
    snapshot: &Id,
    uid: &Uid,
) -> Result<CreateRequest, Text> {
    let family = content.kind.family();
    let mut parameters = for_driver(class)?;
    if settings.extra_create_metadata {
        let kind = family.pick("volumesnapshot", "volumegroupsnapshot");
        for (field, value) in
            [("/name", &snapshot.name), ("/namespace", &snapshot.namespace), ("content/name", &content.name)]
        {
            parameters.insert(format!("{RESERVED}{kind}{field}"), value.to_string());
        }
    }
    Ok(CreateRequest { name: create_name(settings, family, uid), parameters })
}

/// The CSI name for the snapshot with this UID.
pub fn create_name(settings: &Settings, family: Family, uid: &Uid) -> Text {
    let format = family.pick(&settings.snapshot_name, &settings.group_name);
    let uid: String = match format.uuid_length {
        None => uid.to_string(),
        Some(length) => uid.to_string().chars().filter(|c| *c != '-').take(length).collect(),
    };
    format!("{}-{uid}", format.prefix).into()
}

/// The secret for create and delete calls.
pub fn call_secret(class: &Class, content: &Id, snapshot: &Id) -> Result<Option<SecretName>, Text> {
    secret(class, content.kind.family().pick(SECRETS[0], SECRETS[2]), content, Some(snapshot))
}

/// The secret for ListSnapshots or GetVolumeGroupSnapshot.
pub fn get_secret(class: &Class, content: &Id) -> Result<Option<SecretName>, Text> {
    secret(class, content.kind.family().pick(SECRETS[1], SECRETS[3]), content, None)
}

fn secret(class: &Class, stem: &str, content: &Id, snapshot: Option<&Id>) -> Result<Option<SecretName>, Text> {
    let (name_key, namespace_key) = (format!("{RESERVED}{stem}-name"), format!("{RESERVED}{stem}-namespace"));
    let (name, namespace) = match (class.parameters.get(&name_key), class.parameters.get(&namespace_key)) {
        (None, None) => return Ok(None),
        (Some(name), Some(namespace)) if !name.is_empty() && !namespace.is_empty() => (name, namespace),
        _ => {
            return Err(format!("the parameters {name_key} and {namespace_key} must both be set, and not empty").into());
        }
    };
    let family: Family = content.kind.family();
    let kind = family.pick("volumesnapshot", "volumegroupsnapshot");
    let mut tokens = vec![(format!("{kind}content.name"), &content.name)];
    tokens.extend(snapshot.map(|snapshot| (format!("{kind}.namespace"), &snapshot.namespace)));
    let namespace = resolve(&namespace_key, namespace, &tokens, is_dns_label)?;
    // Whoever makes the snapshot picks its name, so that must not choose the namespace.
    tokens.extend(snapshot.map(|snapshot| (format!("{kind}.name"), &snapshot.name)));
    Ok(Some(SecretName { namespace, name: resolve(&name_key, name, &tokens, is_dns_subdomain)? }))
}

fn resolve(key: &str, template: &str, tokens: &[(String, &Text)], is_valid: fn(&str) -> bool) -> Result<Text, Text> {
    let resolved =
        tokens.iter().fold(template.to_owned(), |text, (token, value)| text.replace(&format!("${{{token}}}"), value));
    if resolved.contains('$') {
        let known: Vec<_> = tokens.iter().map(|(token, _)| format!("${{{token}}}")).collect();
        return Err(format!("{key} has an invalid token in \"{template}\": it may use {}", known.join(", ")).into());
    }
    if !is_valid(&resolved) {
        return Err(format!("{key} resolves to \"{resolved}\", which is not a valid name").into());
    }
    Ok(resolved.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Kind, Meta, Policy};

    fn class(parameters: &[(&str, &str)]) -> Class {
        Class {
            meta: Meta::new(Kind::Class(Family::Single).named("class"), &[]),
            driver: "driver".into(),
            policy: Policy::Delete,
            parameters: parameters.iter().map(|(key, value)| (key.replace('~', RESERVED), value.to_string())).collect(),
            is_default: false,
            undelete_for: None,
        }
    }

    fn secret_of(namespace: &str, name: &str) -> Result<String, Text> {
        let class = class(&[("~snapshotter-secret-namespace", namespace), ("~snapshotter-secret-name", name)]);
        let (content, snapshot) =
            (Kind::Content(Family::Single).named("c"), Kind::Snapshot(Family::Single).within(&"ns".into(), "s"));
        call_secret(&class, &content, &snapshot).map(|secret| secret.unwrap().to_string())
    }

    #[test]
    fn templates_take_the_tokens_of_their_place() {
        let name = "${volumesnapshot.name}-${volumesnapshotcontent.name}";
        assert_eq!(secret_of("${volumesnapshot.namespace}", name).unwrap(), "ns/s-c");
        assert!(secret_of("${volumesnapshot.name}", "a").unwrap_err().contains("invalid token"));
        assert!(secret_of("a", "$home").unwrap_err().contains("invalid token"));
        assert!(secret_of("a.b", "a").unwrap_err().contains("not a valid name"));
        assert!(secret_of("a", "").unwrap_err().contains("must both be set"));
    }

    #[test]
    fn reserved_keys_never_reach_the_driver() {
        let known = class(&[("type", "snap"), ("~snapshotter-list-secret-name", "a")]);
        assert_eq!(for_driver(&known).unwrap(), Parameters::from([("type".into(), "snap".into())]));
        assert!(for_driver(&class(&[("~fstype", "ext4")])).unwrap_err().contains("\"csi.storage.k8s.io/fstype\""));
    }
}
