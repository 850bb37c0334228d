//! Compiles `proto/` without needing protoc, and keeps the descriptors for proto-JSON.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut descriptors =
        protox::compile(["workflow.proto", "cache_v2.proto", "connector.proto"], ["proto"])?;
    descriptors
        .file
        .iter_mut()
        .for_each(|file| file.source_code_info = None);
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    Ok(prost_build::Config::new()
        .btree_map(["."])
        .bytes([
            ".flyteidl2.connector.CreateRequest.inputs",
            ".flyteidl2.connector.Resource.outputs",
        ])
        .skip_debug([".flyteidl2.connector.Connection"])
        .enable_type_names()
        .include_file("messages.rs")
        .compile_fds(descriptors)?)
}
