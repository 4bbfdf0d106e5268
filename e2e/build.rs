//! Generates the test driver's gRPC services, from the product's `proto/` and from our own.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sets: [(_, _, &[_]); 3] = [
        ("csi", "../proto", &["csi.proto"]),
        ("volumes", "proto", &["volumes.proto"]),
        ("node", "proto", &["node.proto", "registration.proto"]),
    ];
    for (name, folder, files) in sets {
        println!("cargo::rerun-if-changed={folder}");
        // Each has a part of package `csi.v1`, and they would be written to one file.
        let out = std::path::Path::new(&std::env::var("OUT_DIR")?).join(name);
        std::fs::create_dir_all(&out)?;
        tonic_prost_build::configure()
            .build_client(false)
            .out_dir(out)
            .compile_fds(protox::compile(files, [folder])?)?;
    }
    Ok(())
}
