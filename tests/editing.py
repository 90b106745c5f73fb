"""Cells for the editor's tests. In a source, `§` is the cursor."""

import rustkernel as rk
from rustkernel.apps.editor import indexer, libraries
from rustkernel.toolchain import crates, rust, tile

SIMT = """use cuda_device::{DisjointSlice, SharedArray, gpu_printf, kernel, thread, warp};

#[derive(Clone, Copy)]
struct Point { across: f32, down: f32 }
impl Point { fn norm(&self) -> f32 { let hidden = self.across; hidden.hypot(self.down) } }

#[kernel]
pub fn k(x: &[f32], n: u32, mut out: DisjointSlice<f32>) {
    static mut TILE: SharedArray<f32, 32> = SharedArray::UNINIT;
    let i = thread::index_1d();
    %s
    let later = 0;
}

/// Comes after the kernel.
fn below() -> Point { Point { across: 0.0, down: 0.0 } }
const LIMIT: u32 = 3;
"""
TILE = """#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn add<const B: i32>(z: &mut Tensor<f32, { [B] }>, x: &Tensor<f32, { [-1] }>, a: f32) {
        %s
    }
}"""


def index_everything():
    crates.find_or_build(rust.find_or_install())
    tile.find_or_build(rust.find_or_install())
    for library in libraries.available().values():
        indexer.build(library)


def complete(source, **options):
    _, completions = rk.Session().complete(source.replace("§", ""), source.index("§"), **options)
    return [text for text, _, _ in completions]


def inspect(source):
    return rk.Session().inspect(source.replace("§", ""), source.index("§")).get("text/plain", "")
