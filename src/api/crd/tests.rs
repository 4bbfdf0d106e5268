//! Keeps `deploy/crds/` equal to the types. `e2e/tests/install` compares those files with upstream's.

use std::{env, fs, path::Path};

use serde_json::Value;

use crate::{group_crds, snapshot_crds};

const HEADER: &str = "\
# Generated from src/api by `make crds`. Do not edit.
# Never delete these: that deletes every snapshot, on the backend too if its policy is Delete.
";

fn render(definitions: &[Value]) -> String {
    let documents = definitions.iter().map(|definition| serde_saphyr::to_string(definition).unwrap());
    documents.fold(HEADER.to_owned(), |file, document| file + "---\n" + &document)
}

#[test]
fn the_shipped_crds_are_current() {
    for (file, definitions) in [("snapshots.yaml", snapshot_crds()), ("groups.yaml", group_crds())] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/crds").join(file);
        let rendered = render(&definitions);
        if env::var_os("WRITE_CRDS").is_some() {
            fs::write(&path, &rendered).unwrap();
        }
        let shipped = fs::read_to_string(&path).unwrap();
        assert!(shipped == rendered, "deploy/crds/{file} is stale: run `make crds`");
        assert_eq!(serde_saphyr::from_multiple::<Value>(&shipped).unwrap(), definitions, "YAML changed a value");
    }
}
