use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=ebb");
    let descriptors = protox::compile(["ebb/v1/agent.proto", "ebb/v1/cluster.proto"], ["."])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    let printed = [
        "Status",
        "HostInfo",
        "VmInfo",
        "Recommendation",
        "Explanation",
        "Savings",
        "Energy",
        "TenantList",
        "TenantInfo",
    ]
    .map(|name| format!(".ebb.v1.{name}"));
    let serialize = |builder: tonic_prost_build::Builder, name| {
        builder.type_attribute(name, "#[derive(serde::Serialize)]")
    };
    printed.into_iter().fold(tonic_prost_build::configure(), serialize).compile_fds(descriptors)?;
    Ok(())
}
