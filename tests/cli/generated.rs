//! The gRPC code is kept in `proto/generated/`, so that a build needs no protobuf compiler.

use std::fs;
use std::path::Path;

use crate::common::*;

fn generate(folder: &Path) {
    for (file, is_served) in [
        ("lockbench/v1/lock.proto", true),
        ("etcd/etcd.proto", false),
    ] {
        let mut compiler = protox::Compiler::new([Path::new(ROOT).join("proto")]).unwrap();
        compiler.include_imports(true).include_source_info(true);
        compiler.open_file(file).unwrap();
        if is_served {
            // For reflection.
            let descriptor = compiler.encode_file_descriptor_set();
            fs::write(folder.join("lock_descriptor.bin"), descriptor).unwrap();
        }
        let generator = tonic_prost_build::configure()
            .build_server(is_served)
            .codec_path("crate::lockd::codec::SliceCodec")
            .out_dir(folder);
        generator
            .compile_fds(compiler.file_descriptor_set())
            .unwrap();
    }
}

#[test]
fn the_generated_code_is_current() {
    let kept = Path::new(ROOT).join("proto/generated");
    if std::env::var_os("REGENERATE").is_some() {
        generate(&kept);
    }
    let fresh = Workspace::new();
    generate(&fresh.path(""));
    for name in ["lockbench.v1.rs", "lock_descriptor.bin", "etcdserverpb.rs"] {
        assert!(
            fs::read(fresh.path(name)).unwrap() == fs::read(kept.join(name)).unwrap(),
            "{name} is out of date; run: REGENERATE=1 cargo test --test cli generated"
        );
    }
}
