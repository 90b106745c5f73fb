//! Compiles one variant of one cuTile-rs kernel from source text.
//!
//! The job is JSON on stdin. The results go to the files `answer.json` and `kernel.bc`, since the compiler may print.

use cutile_compiler::ast::Module;
use cutile_compiler::compiler::CUDATileFunctionCompiler;
use cutile_compiler::cuda_tile_runtime_utils::serialize_tile_ir_bytecode_for_version;
use cutile_compiler::error::JITError;
use cutile_compiler::hints::{CompileOptions, DebugInfoLevel};
use cutile_compiler::specialization::{DivHint, SpecializationBits};
use cutile_ir::bytecode::BytecodeVersion;
use cutile_ir::capabilities::TargetCapabilities;
use serde_json::{Value, json};
use std::borrow::Borrow;
use std::error::Error;
use std::mem::ManuallyDrop;
use std::{fs, io, thread};

mod dump;
mod source;

/// The file name in every location that is in the user's source.
const FILE: &str = "cell";

// The compiler copies syntax trees all the time, and the system's allocator is slow at that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    // The compiler finds `cutile::core` in a registry, to which the linker adds it only if this program mentions it.
    std::hint::black_box(cutile::core::__module_ast_self as fn() -> Module);
    let job: Value = serde_json::from_reader(io::stdin())?;
    let worker = thread::Builder::new().stack_size(64 << 20).spawn(move || match compile(&job) {
        Ok(answer) => answer,
        Err(JITError::Located(message, at)) if at.file == FILE => json!({"error": message, "at": [at.line, at.column]}),
        Err(JITError::Located(message, _) | JITError::Generic(message)) => json!({"error": message}),
        Err(other) => json!({"error": other.to_string()}),
    })?;
    let answer = worker.join().unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        json!({"error": message.unwrap_or("it panicked")})
    });
    Ok(fs::write("answer.json", answer.to_string())?)
}

fn compile(job: &Value) -> Result<Value, JITError> {
    let (name, arch) = (text(&job["module"]), text(&job["arch"]));
    // The process is about to end, so freeing the syntax trees would only waste time.
    let modules = ManuallyDrop::new(source::modules(text(&job["source"]), name)?);
    let generics: Vec<_> = list(&job["generics"]).map(|generic| text(generic).to_string()).collect();
    let strides: Vec<_> = named(&job["tensors"]).map(|(name, tensor)| (name, numbers(&tensor["strides"]))).collect();
    let tensors: Vec<_> = named(&job["tensors"]).map(|(name, tensor)| (name, specialisation(tensor))).collect();
    let scalars: Vec<_> = named(&job["scalars"]).map(|(name, divisor)| (name, hint(number(divisor)))).collect();
    let version = BytecodeVersion::SUPPORTED.into_iter().rfind(|known| i32::from(known.minor) <= number(&job["minor"]));
    let version = version.unwrap_or(BytecodeVersion::MIN_SUPPORTED);

    let compiler = CUDATileFunctionCompiler::new(
        &modules,
        name,
        text(&job["function"]),
        &generics,
        &borrowed(&strides),
        &borrowed(&tensors),
        &borrowed(&scalars),
        None,
        arch.into(),
        &options(&job["hints"]),
    )?
    .with_target_capabilities(TargetCapabilities::new(version, arch))?;
    let module = compiler.compile()?;
    let (bytecode, _) = serialize_tile_ir_bytecode_for_version(&module, version)?;
    fs::write("kernel.bc", bytecode).map_err(|error| JITError::Generic(error.to_string()))?;
    let checks: Vec<_> = compiler.get_validator().launch_checks.iter().map(dump::check).collect();
    Ok(json!({"text": module.to_mlir_text(), "program": dump::program(&module), "checks": checks}))
}

fn borrowed<'a, T: Borrow<U>, U: ?Sized>(pairs: &'a [(&'a str, T)]) -> Vec<(&'a str, &'a U)> {
    pairs.iter().map(|(name, value)| (*name, value.borrow())).collect()
}

fn specialisation(tensor: &Value) -> SpecializationBits {
    SpecializationBits {
        shape_div: numbers(&tensor["shape_divisors"]).into_iter().map(hint).collect(),
        stride_div: numbers(&tensor["stride_divisors"]).into_iter().map(hint).collect(),
        stride_one: numbers(&tensor["strides"]).into_iter().map(|stride| stride == 1).collect(),
        base_ptr_div: hint(number(&tensor["alignment"])),
        elements_disjoint: tensor["disjoint"] == true,
    }
}

fn options(hints: &Value) -> CompileOptions {
    let given = |name: &str| hints.get(name).map(number);
    CompileOptions {
        occupancy: given("occupancy"),
        num_cta_in_cga: given("num_cta_in_cga"),
        num_worker_warps_per_cta: given("num_worker_warps_per_cta"),
        ..CompileOptions::new().debug_info(DebugInfoLevel::Line)
    }
}

fn hint(divisor: i32) -> DivHint {
    DivHint { divisor, ..DivHint::default() }
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string in the job")
}

fn number(value: &Value) -> i32 {
    value.as_i64().and_then(|wide| wide.try_into().ok()).expect("a number in the job")
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().expect("a list in the job").iter()
}

fn numbers(value: &Value) -> Vec<i32> {
    list(value).map(number).collect()
}

fn named(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().expect("a map in the job").iter().map(|(name, value)| (name.as_str(), value))
}
