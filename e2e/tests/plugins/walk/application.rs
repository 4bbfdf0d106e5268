//! The walk of a running StatefulSet: rollbacks, undos and aborts of the whole, kills, and snapshots that come and go.

use super::*;

pub async fn of_a_stateful_set(t: Test) {
    let seed = setting("WALK_SEED").unwrap_or(0);
    let (mut rng, pods, _kubelet) = (Rng::with_seed(seed), Pods::start(&t), t.kubelet());
    let db = Database::new(&t, "db", 1).await;
    // For each set of snapshots its data and the time to ask for. And all that the user has seen on the PVCs.
    let (mut sets, mut volumes) = (Vec::<(String, String)>::new(), BTreeMap::new());
    let (mut current, mut previous) = (String::new(), None);
    // The words of a command that was killed, and the data that it leads to.
    let mut killed: Option<(String, Option<String>)> = None;
    let steps = setting("WALK_STEPS").unwrap_or(24);
    for step in 0..=steps {
        let data = format!("move{step}");
        let (words, wanted) = match (killed.clone(), rng.u8(..8)) {
            (Some(_), 0..=1) => ("--abort".into(), Some(current.clone())),
            (Some(again), 2..=6) => again,
            (Some(again), _) if step == steps => again,
            (Some(_), _) => {
                if let Some((name, _)) = sets.pop() {
                    db.remove_snapshots(&name).await;
                }
                continue;
            }
            (None, _) if step == steps => break,
            (None, choice) if choice < 2 || sets.is_empty() => {
                sets.push((data.clone(), db.cut(&data, &data).await));
                current = format!("after {data}");
                db.write(&current).await;
                volumes.extend(db.volumes().await.into_values().map(|it| (it.handle.clone(), (it, current.clone()))));
                continue;
            }
            (None, 2) if previous.is_some() => ("--undo".into(), previous.clone()),
            (None, _) => {
                let (name, time) = &sets[rng.usize(..sets.len())];
                (if rng.bool() { format!("--before {time}") } else { format!("--to {name}") }, Some(name.clone()))
            }
        };
        let (kill, mut writes) = ((step < steps && rng.bool()).then(|| rng.usize(1..28)), 0..);
        let line = format!("volumesnapshot rollback statefulset/db {words} --yes");
        println!("WALK_SEED={seed}, move {step}: {line}, killed before write {kill:?}");
        match try_hold(&t, &t.admin, &line, move |_| writes.next() == kill).await {
            Ok(held) => {
                held.kill().await;
                killed = Some((words, wanted));
            }
            Err(output) => {
                let is_abort = words == "--abort";
                if output.stderr.contains("too late to abort") {
                    paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
                } else if killed.is_some() && !is_abort && output.code == Some(1) {
                    // Its snapshots went before they were restored.
                    assert!(!db.is_stopped().await, "{output:#?}");
                    t.admin.run(&rollback("statefulset/db --abort")).await.prints(&[]);
                } else {
                    assert!(output.code == Some(0) || output.stderr.contains("no rollback of"), "{output:#?}");
                    assert_eq!(Some(db.read().await), wanted);
                }
                db.is_as_it_was().await;
                let now = db.volumes().await;
                if now.values().any(|it| volumes.get(&it.handle).is_none_or(|(_, data)| *data != current))
                    || output.stdout.contains("swap all")
                {
                    previous = Some(std::mem::replace(&mut current, db.read().await));
                }
                volumes.extend(now.into_values().map(|it| (it.handle.clone(), (it, current.clone()))));
                killed = None;
            }
        }
        if db.is_stopped().await {
            let doctor = t.admin.run(&format!("volumesnapshot doctor -n {}", t.namespace)).await.fails(&[]);
            assert!(doctor.stdout.contains("it has stopped statefulset/db"), "{doctor:#?}");
        }
        for (volume, data) in volumes.values() {
            assert_eq!(volume.read(), *data, "volume {}", volume.handle);
        }
        assert_eq!(pods.mixed(), [""; 0]);
    }
}
