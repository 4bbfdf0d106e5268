//! Generates the test driver's gRPC services from the project's own `proto/`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../proto");
    tonic_prost_build::configure().build_client(false).compile_fds(protox::compile(["csi.proto"], ["../proto"])?)?;

    // Apart, as the kubelet's side shares a package name with the rest.
    println!("cargo::rerun-if-changed=proto");
    let folder = std::path::Path::new(&std::env::var("OUT_DIR")?).join("node");
    std::fs::create_dir_all(&folder)?;
    let node = protox::compile(["node.proto", "registration.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).out_dir(folder).compile_fds(node)?;
    Ok(())
}
