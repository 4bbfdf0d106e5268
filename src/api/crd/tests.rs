//! Keeps the CRDs in `deploy/` equal to the types. `e2e/tests/install` compares those files with upstream's.

use std::{env, fs, path::Path};

use serde_json::Value;

use crate::schedule::schedule_crds;
use crate::{group_crds, snapshot_crds};

const HEADER: &str = "# Generated from src/api by `make crds`. Do not edit.";
const SNAPSHOTS: &str = "Never delete these: that deletes every snapshot, on the backend too if its policy is Delete.";
const SCHEDULES: &str = "Deleting these deletes the schedules, and no snapshot.";

fn render(warning: &str, definitions: &[Value]) -> String {
    let documents = definitions.iter().map(|definition| serde_saphyr::to_string(definition).unwrap());
    documents.fold(format!("{HEADER}\n# {warning}\n"), |file, document| file + "---\n" + &document)
}

#[test]
fn the_shipped_crds_are_current() {
    for (file, warning, definitions) in [
        ("crds/snapshots.yaml", SNAPSHOTS, snapshot_crds().to_vec()),
        ("crds/groups.yaml", SNAPSHOTS, group_crds().to_vec()),
        ("scheduler/crds.yaml", SCHEDULES, schedule_crds().to_vec()),
    ] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(file);
        let rendered = render(warning, &definitions);
        if env::var_os("WRITE_CRDS").is_some() {
            fs::write(&path, &rendered).unwrap();
        }
        let shipped = fs::read_to_string(&path).unwrap();
        assert!(shipped == rendered, "deploy/{file} is stale: run `make crds`");
        assert_eq!(serde_saphyr::from_multiple::<Value>(&shipped).unwrap(), definitions, "YAML changed a value");
    }
}
