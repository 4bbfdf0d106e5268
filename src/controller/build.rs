//! Generates the CSI client from `proto/`, with no system `protoc`.

/// Requests that carry secrets get no `Debug`, so printing one does not compile.
const WITH_SECRETS: &str = include_str!("../../proto/with-secrets.txt");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    tonic_prost_build::configure()
        .build_server(false)
        .skip_debug(WITH_SECRETS.lines())
        .compile_fds(protox::compile(["csi.proto"], ["../../proto"])?)?;
    Ok(())
}
