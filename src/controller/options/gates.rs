//! `--feature-gates`.

use std::collections::BTreeMap;

use super::values;

const GROUPS: &str = "CSIVolumeGroupSnapshot";
const RELEASE_ON_EXIT: &str = "ReleaseLeaderElectionOnExit";

/// Gates that upstream, from v8.2.0 on, accepts only because it links the Kubernetes API server's libraries.
const INHERITED: &str = "APIResponseCompression APIServerIdentity APIServerTracing APIServingWithRoutine \
    AggregatedDiscoveryRemoveBetaType AllAlpha AllBeta AllowParsingUserUIDFromCertAuth \
    AllowUnsafeMalformedObjectDeletion AnonymousAuthConfigurableEndpoints AuthorizeWithSelectors BtreeWatchCache \
    CBORServingAndStorage ComponentFlagz ComponentSLIs ComponentStatusz ConcurrentWatchObjectDecode \
    ConsistentListFromCache ConstrainedImpersonation ContextualLogging CoordinatedLeaderElection \
    DeclarativeValidation DeclarativeValidationBeta DeclarativeValidationTakeover DetectCacheInconsistency KMSv1 \
    ListFromCacheSnapshot LoggingAlphaOptions LoggingBetaOptions ManifestBasedAdmissionControlConfig \
    MutatingAdmissionPolicy NativeHistograms OpenAPIEnums RemoteRequestHeaderUID ResilientWatchCacheInitialization \
    RetryGenerateName SeparateCacheWatchRPC ShardedListAndWatch SizeBasedListCostEstimate StorageVersionAPI \
    StorageVersionHash StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf \
    StrictCostEnforcementForVAP StrictCostEnforcementForWebhooks StructuredAuthenticationConfiguration \
    StructuredAuthenticationConfigurationEgressSelector StructuredAuthenticationConfigurationJWKSMetrics \
    StructuredAuthorizationConfiguration TokenRequestServiceAccountUIDValidation UnauthenticatedHTTP2DOSMitigation \
    UnknownVersionInteroperabilityProxy WatchCacheInitializationPostStartHook WatchFromStorageWithoutResourceVersion \
    WatchList";

#[derive(Clone, Debug, Default)]
pub(super) struct Gates(BTreeMap<String, bool>);

impl Gates {
    /// Parses `Name=bool,Name=bool`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let gate = |item: &str| {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let name = name.trim();
            if ![GROUPS, RELEASE_ON_EXIT].contains(&name) && !is_inherited(name) {
                return Err(format!("unknown gate {name:?}; the gates are {GROUPS} and {RELEASE_ON_EXIT}"));
            }
            let on = values::boolean(value.trim()).map_err(|_| format!("write {name}=true or {name}=false"))?;
            Ok((name.to_owned(), on))
        };
        text.split(',').filter(|item| !item.is_empty()).map(gate).collect::<Result<_, _>>().map(Self)
    }

    /// Joins the values of a repeated flag; the last word on a gate stands.
    pub fn merge(all: Vec<Self>) -> Self {
        Self(all.into_iter().flat_map(|gates| gates.0).collect())
    }

    /// Whether the gates turn groups on or off. Upstream's gate is past beta, so `AllBeta` does not reach it.
    pub fn groups(&self) -> Option<bool> {
        self.0.get(GROUPS).copied()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(name, &on)| match name.as_str() {
            RELEASE_ON_EXIT if !on => Some(format!("gate {name}=false has no effect: leases are always released")),
            _ if is_inherited(name) => Some(format!("gate {name} has no effect: it belongs to a Go library")),
            _ => None,
        })
    }
}

fn is_inherited(name: &str) -> bool {
    INHERITED.split(' ').any(|gate| gate == name)
}
