//! Makes a struct a kube `Resource`. kube's derive cannot: a class has no spec, and a group's version is chosen at run
//! time.

use kube::core::{Resource, TypeMeta};

/// What kube calls a dynamic type: here, the version of an API group to speak.
pub trait Version {
    fn name(&self) -> &'static str;
}

impl Version for () {
    fn name(&self) -> &'static str {
        "v1"
    }
}

pub fn types<K: Resource>(version: &K::DynamicType) -> TypeMeta {
    TypeMeta { api_version: K::api_version(version).into(), kind: K::kind(version).into() }
}

macro_rules! resource {
    ($kind:ident, $group:expr, $version:ty, $plural:expr, $scope:ty) => {
        impl kube::core::Resource for $kind {
            type DynamicType = $version;
            type Scope = $scope;

            fn kind(_: &$version) -> std::borrow::Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group(_: &$version) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version(version: &$version) -> std::borrow::Cow<'_, str> {
                $crate::resource::Version::name(version).into()
            }

            fn plural(_: &$version) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use resource;
