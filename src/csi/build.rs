//! Generates the messages from `proto/`. protox does the work of `protoc`, so none need be installed.

use prost_build::{Config, Service, ServiceGenerator};

const FOLDER: &str = "../../proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let files = protox::compile(["csi.proto"], [FOLDER])?;
    let messages = files.file.iter().flat_map(|file| file.message_type.iter().map(move |message| (file, message)));
    let with_secrets = messages
        .filter(|(_, message)| message.field.iter().any(|field| field.name() == "secrets"))
        .map(|(file, message)| format!(".{}.{}", file.package(), message.name()));
    Config::new().skip_debug(Vec::from_iter(with_secrets)).service_generator(Box::new(Methods)).compile_fds(files)?;
    Ok(())
}

/// Ties each request to its method and its response.
struct Methods;

impl ServiceGenerator for Methods {
    fn generate(&mut self, Service { package, proto_name: service, methods, .. }: Service, code: &mut String) {
        for method in methods {
            let (request, response, name) = (method.input_type, method.output_type, method.proto_name);
            *code += &format!(
                "impl Request for {request} {{ const METHOD: &str = \"/{package}.{service}/{name}\"; type Response = {response}; }}"
            );
        }
    }
}
