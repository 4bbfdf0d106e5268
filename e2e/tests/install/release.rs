//! The version, the files of `make dist`, and the images of `make image`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::chart::assert_same;
use crate::support::*;

const IMAGE: &str = "registry.example.com:5000/storage/snapshot-controller";

pub fn cases() -> Vec<Case> {
    let with_images = |case: Case| case.needs(Need::Program("buildah")).needs(Need::Pods);
    vec![
        with_images(case(the_images_take_a_snapshot).long()),
        with_images(case(static_images_are_small_and_need_nothing).needs(Need::StaticBinaries)),
        case(dist_is_complete).long(),
        case(the_copies_are_current),
        case(the_checkout_has_no_symlink),
        case(the_workflows_pass_actionlint),
        case(licences_and_sources_are_allowed),
        case(a_failing_ci_run_leaves_no_process),
        case(a_release_joins_both_architectures).long(),
        case(one_version_stamps_everything),
        case(the_flux_example_names_real_folders),
    ]
}

async fn the_copies_are_current() -> Result<()> {
    let deploy = paths::repository().join("deploy");
    let list = fs::read_to_string(deploy.join("copies.txt"))?;
    for (original, copy) in list.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' ')) {
        let is_current = fs::read(deploy.join(original))? == fs::read(deploy.join(copy))?;
        assert!(is_current, "deploy/{copy} is stale: edit deploy/{original}, and run `make copies`");
    }
    for file in deploy.join("chart/files").read_dir()? {
        let copy = format!(" chart/files/{}\n", file?.file_name().display());
        assert!(list.contains(&copy), "deploy/copies.txt lacks{copy}");
    }
    Ok(())
}

fn symlinks(folder: &Path) -> Result<String> {
    Command::new("find").arg(folder).args(["-name", "target", "-prune", "-o", "-type", "l", "-print"]).succeeds()
}

async fn the_checkout_has_no_symlink() -> Result<()> {
    assert_eq!(symlinks(paths::repository())?, "");
    Ok(())
}

async fn one_version_stamps_everything() -> Result<()> {
    let deploy = paths::repository().join("deploy");
    let chart = read_manifests(&deploy.join("chart/Chart.yaml"))?.remove(0);
    assert_eq!([chart.text("/version"), chart.text("/appVersion")], [VERSION; 2]);

    let objects = [
        kustomize("deploy/overlays/groups")?.objects()?,
        kustomize("deploy/scheduler")?.objects()?,
        read_manifests(&deploy.join("examples/sidecar.yaml"))?,
    ]
    .concat();
    let drill = fs::read_to_string(deploy.join("components/drill/drill.yaml"))?;
    assert!(drill.contains(&format!("image: localhost/kubectl-volumesnapshot:{VERSION}\n")));
    for crd in of_kind(&objects, "CustomResourceDefinition") {
        assert_eq!(crd["metadata"]["labels"]["app.kubernetes.io/version"], VERSION);
    }
    for deployment in of_kind(&objects, "Deployment") {
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        let program = container.text("/name");
        assert_eq!(container["image"], format!("localhost/{program}:{VERSION}"));
        let printed = Command::new(paths::product()?.join(program)).arg("--version").succeeds()?;
        assert!(printed.trim().ends_with(VERSION), "{printed}");
    }
    Ok(())
}

async fn the_flux_example_names_real_folders() -> Result<()> {
    let example = read_manifests(&paths::repository().join("deploy/examples/flux.yaml"))?;
    let [install, classes] = &example[..] else { panic!("two Kustomizations") };
    assert_eq!(classes.text("/spec/dependsOn/0/name"), install.name());
    for (flux, kind) in [(install, "CustomResourceDefinition"), (classes, "VolumeSnapshotClass")] {
        let objects =
            kustomize(flux.text("/spec/path").replace("./vendor/snapshot-controller", "deploy"))?.objects()?;
        assert!(of_kind(&objects, kind).next().is_some());
    }
    Ok(())
}

async fn dist_is_complete() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let dist = folder.path();
    let binaries = paths::product()?;
    make("dist", &binaries)?.arg(format!("IMAGE={IMAGE}:latest")).fails_with("IMAGE takes no tag")?;
    make("dist", &binaries)?.arg("ARCH=x86_64").fails_with("ARCH is amd64 or arm64")?;
    make("dist", &binaries)?.args([format!("IMAGE={IMAGE}"), format!("DIST={}", dist.display())]).succeeds()?;

    let flat =
        [read_manifests(&dist.join("crds.yaml"))?, read_manifests(&dist.join("snapshot-controller.yaml"))?].concat();
    let expected = json!(kustomize("deploy")?.objects()?).to_string().replace("localhost/snapshot-controller", IMAGE);
    assert_same(&flat, &serde_json::from_str::<Vec<_>>(&expected)?);
    assert_same(&flat, &template(dist.join(format!("snapshot-controller-{VERSION}.tgz")), &[])?.objects()?);

    let registry = IMAGE.trim_end_matches("snapshot-controller");
    for (file, program) in [
        ("snapshot-scheduler.yaml", "snapshot-scheduler"),
        ("snapshot-drill.yaml", "kubectl-volumesnapshot"),
        ("sidecar-example.yaml", "csi-snapshotter"),
    ] {
        let image = format!("image: {registry}{program}:{VERSION}\n");
        assert!(fs::read_to_string(dist.join(file))?.contains(&image), "{file} lacks {image}");
    }

    let checked = Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(dist).succeeds()?;
    assert_eq!(checked.lines().count(), dist.read_dir()?.count() - 1, "{checked}");

    let krew = read_manifests(&dist.join("volumesnapshot.yaml"))?.remove(0);
    assert_eq!(krew["spec"]["version"], format!("v{VERSION}"));
    let platform = &krew["spec"]["platforms"][0];
    let archive = platform.text("/uri").rsplit('/').next().unwrap();
    assert!(fs::read_to_string(dist.join("SHA256SUMS"))?.contains(&format!("{}  {archive}", platform.text("/sha256"))));
    Command::new("tar").args(["-xzf", archive]).current_dir(dist).succeeds()?;
    for plugin in [platform.text("/bin"), "kubectl-create-volumesnapshot"] {
        assert!(Command::new(dist.join(plugin)).arg("--version").succeeds()?.contains(VERSION));
    }
    assert!(dist.join("kubectl_complete-volumesnapshot").is_file());
    assert_eq!(symlinks(dist)?, "", "krew refuses an archive with a link");

    // The manual's way back, on these files.
    let back = "registry.k8s.io/sig-storage/snapshot-controller";
    let images = json!([{"name": IMAGE, "newName": back, "newTag": "v8.2.0"}]);
    let kustomization = json!({"resources": ["crds.yaml", "snapshot-controller.yaml"], "images": images});
    fs::write(dist.join("kustomization.yaml"), kustomization.to_string())?;
    assert!(kustomize(dist)?.succeeds()?.contains(&format!("image: {back}:v8.2.0")));
    Ok(())
}

async fn the_workflows_pass_actionlint() -> Result<()> {
    let workflows = paths::repository().join(".github/workflows").read_dir()?;
    let workflows = workflows.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    assert_eq!(workflows.len(), 2);
    Command::new(tools::find("actionlint", "actionlint=1.7.12")?).args(workflows).succeeds().map(drop)
}

async fn licences_and_sources_are_allowed() -> Result<()> {
    let mut deny = Command::new(tools::find("cargo-deny", "cargo-deny=0.19.0")?);
    deny.args(["--locked", "check", "licenses", "sources"]).succeeds().map(drop)
}

/// With stand-ins for its programs: the tests fail while the lint has a compiler running.
async fn a_failing_ci_run_leaves_no_process() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (program, script) in [
        ("apt-get", ""),
        ("shellcheck", ""),
        ("cargo", r#"[ "$1" = fmt ] || { exec >/dev/null 2>&1; sleep 600 & echo $! >"$COMPILER"; wait; }"#),
        ("make", r#"until [ -s "$COMPILER" ]; do sleep 0.1; done; echo a test failed >&2; exit 1"#),
    ] {
        fs::write(folder.path().join(program), format!("#!/bin/sh\n{script}\n"))?;
        fs::set_permissions(folder.path().join(program), fs::Permissions::from_mode(0o755))?;
    }
    let (path, compiler) = (format!("{}:/usr/bin:/bin", folder.path().display()), folder.path().join("compiler"));
    Command::new("bash").arg(".ci/run").env("PATH", path).env("COMPILER", &compiler).fails_with("a test failed")?;
    // A process that has ended has no command line, even before it is reaped.
    let command_line = format!("/proc/{}/cmdline", fs::read_to_string(compiler)?.trim());
    until("the compiler to end", || fs::read(&command_line).unwrap_or_default().is_empty()).await;
    Ok(())
}

/// The release workflow's make targets, in its order, with stand-ins for the binaries.
async fn a_release_joins_both_architectures() -> Result<()> {
    let (binaries, dist) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for plugin in ["kubectl-volumesnapshot", "kubectl-create-volumesnapshot"] {
        fs::write(binaries.path().join(plugin), plugin)?;
    }
    let syft = tools::find("syft", "syft=1.44.0")?;
    for step in [["archive", "ARCH=amd64"], ["archive", "ARCH=arm64"], ["sbom", "dist-files"]] {
        make(step[0], binaries.path())?.arg(step[1]).env("DIST", dist.path()).env("SYFT", &syft).succeeds()?;
    }

    let krew = read_manifests(&dist.path().join("volumesnapshot.yaml"))?.remove(0);
    let platforms = krew.items("/spec/platforms").iter().map(|platform| platform.text("/selector/matchLabels/arch"));
    assert_eq!(Vec::from_iter(platforms), ["amd64", "arm64"]);
    let sbom: Value = serde_json::from_slice(&fs::read(dist.path().join("sbom.spdx.json"))?)?;
    let lists = |name| sbom.items("/packages").iter().any(|package| package["name"] == name);
    assert_eq!(["rustls", "kube", "tonic"].map(lists), [true; 3]);
    assert_eq!(["e2e", "proptest", "protox", "windows-sys"].map(lists), [false; 4], "these do not ship");
    let checked = Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&dist).succeeds()?;
    for file in ["sbom.spdx.json", "amd64.tar.gz", "arm64.tar.gz", "group-crds.yaml"] {
        assert!(checked.contains(&format!("{file}: OK")), "{checked}");
    }
    Ok(())
}

/// The binaries under test are not static, so the pods borrow this machine's libraries.
async fn the_images_take_a_snapshot() -> Result<()> {
    let site = Site::start("images").await?;
    let images = build_images(&site, &paths::product()?)?;
    take_a_snapshot(&site, images.map(Image::with_libraries)).await
}

async fn static_images_are_small_and_need_nothing() -> Result<()> {
    let site = Site::start("static-images").await?;
    let images = build_images(&site, &paths::repository().join(std::env::var("BINARIES")?))?;
    for image in &images {
        let size: u64 = image.files.iter().map(|(file, _)| file.metadata().unwrap().len()).sum();
        println!("{}: {size} bytes unpacked", image.entrypoint);
        assert!(size <= 20_000_000);
    }
    take_a_snapshot(&site, images).await
}

async fn take_a_snapshot(site: &Site, [controller, sidecar]: [Image; 2]) -> Result<()> {
    assert_eq!([&controller.user, &sidecar.user], ["65532", "0"]);
    site.apply("deploy")?;
    let _pods = [site.controller(&controller, &site.driver).await?, site.sidecar(&sidecar).await?];
    site.round_trip(&Sandbox::new(&site.cluster.api, "shop", &site.driver).await).await;
    Ok(())
}

/// Runs `make image` with a store of its own, and unpacks the controller's image and the sidecar's.
fn build_images(site: &Site, binaries: &Path) -> Result<[Image; 2]> {
    let store = site.cluster.file("buildah").display().to_string();
    let options = ["--storage-driver=vfs", &format!("--root={store}/images"), &format!("--runroot={store}/run")];
    let buildah = |args: &[&str]| Command::new("buildah").args(options).args(args).succeeds();

    // Buildah copies the whole folder, and cargo keeps much else in it.
    let context = site.cluster.file("binaries");
    fs::create_dir(&context)?;
    for program in ["snapshot-controller", "csi-snapshotter", "snapshot-scheduler", "kubectl-volumesnapshot"] {
        fs::copy(binaries.join(program), context.join(program))?;
    }
    let engine = format!("ENGINE=buildah {}", options.join(" "));
    make("image", &context)?.arg(engine).env("BUILDAH_ISOLATION", "chroot").succeeds()?;

    let unpack = |program: &str| -> Result<Image> {
        let name = format!("localhost/{program}:{VERSION}");
        let image: Value = serde_json::from_str(&buildah(&["inspect", "--type=image", &name])?)?;
        let config = &image["OCIv1"]["config"];
        assert_eq!(config["Entrypoint"], json!([format!("/{program}")]));
        assert_eq!(config["Labels"]["org.opencontainers.image.version"], VERSION);
        assert_eq!(config["Labels"]["org.opencontainers.image.title"], program);

        let container = buildah(&["from", "--pull-never", &name])?;
        let root = PathBuf::from(buildah(&["mount", container.trim()])?.trim());
        let files = root.read_dir()?.flatten().map(|file| (file.path(), Path::new("/").join(file.file_name())));
        let user = config.text("/User").split(':').next().unwrap_or_default().into();
        Ok(Image { files: files.collect(), entrypoint: config.text("/Entrypoint/0").into(), user })
    };
    assert_eq!([unpack("snapshot-scheduler")?.user, unpack("kubectl-volumesnapshot")?.user], ["65532"; 2]);
    Ok([unpack("snapshot-controller")?, unpack("csi-snapshotter")?])
}
