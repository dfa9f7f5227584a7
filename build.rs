//! Generates the gRPC code with protox, so that the build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

/// Paths under `proto/`. Each also leaves `<file stem>_descriptor.bin` in `OUT_DIR`, for
/// reflection.
const PROTOS: &[&str] = &["lockbench/v1/lock.proto", "etcd/etcd.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);

    for proto in PROTOS {
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler.include_imports(true).include_source_info(true);
        compiler.open_file(proto)?;

        let file_name = proto.rsplit('/').next().unwrap_or(proto);
        let descriptor = out_dir.join(file_name.replace(".proto", "_descriptor.bin"));
        fs::write(descriptor, compiler.encode_file_descriptor_set())?;
        tonic_prost_build::configure()
            .build_server(proto.starts_with("lockbench"))
            .compile_fds(compiler.file_descriptor_set())?;
    }
    Ok(())
}
