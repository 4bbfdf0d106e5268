//! Generates the test driver's gRPC services from the project's own `proto/`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../proto");
    tonic_prost_build::configure().build_client(false).compile_fds(protox::compile(["csi.proto"], ["../proto"])?)?;
    Ok(())
}
