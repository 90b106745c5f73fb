"""Every pass over LLVM IR, ours and LLVM's own, in the order in which they run."""

from collections.abc import Callable
from functools import partial

from rustkernel.compilers.rustc.llvm.ir import Module
from rustkernel.compilers.rustc.llvm.job import Job, Output
from rustkernel.compilers.rustc.llvm.passes import (
    arithmetic,
    atomics,
    attributes,
    check_merging,
    copies,
    counted_loops,
    entries,
    linking,
    loop_versioning,
    messages,
    panics,
    small_launches,
    state_spaces,
    stepping,
    unrolling,
)

Pass = Callable[[Module], None]

FOR_SPEED = frozenset(
    [
        "simplify",
        "thread-jumps",
        "rotate-loops",
        "hoist-checks",
        "reassociate",
        "spare-windows",
        "merge-checks",
        "small-launches",
    ]
)
"""The passes that only make code faster than LLVM alone would."""

_SIMPLIFY = (
    "nvvm-reflect,function(nvvm-intr-range,lower-expect),"
    "cgscc(inline,function-attrs,function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>)),globaldce"
)


def ordered(job: Job, output: Output) -> dict[str, Pass]:
    """Returns the passes by the names that RUSTKERNEL_DUMP_PASSES and RUSTKERNEL_DISABLE_PASSES take."""
    passes = _ordinary(job, output)
    if not job.request.stepping:
        return passes
    # The markers keep the user's own code unoptimised. A few of LLVM's passes still remove the layers of library code.
    markers = partial(stepping.add_markers, cells=job.request.cells, output=output)
    passes = {name: run for name, run in passes.items() if name not in FOR_SPEED}
    optimise = _llvm("default<O1>,function(gvn,instcombine<no-verify-fixpoint>)", unroll=False)
    return {"stepping": markers, **passes, "optimise": optimise}


def _ordinary(job: Job, output: Output) -> dict[str, Pass]:
    return {
        # These add what Rust source cannot express to rustc's unoptimised IR.
        "link-crates": partial(linking.link_crates, libraries=job.libraries),
        "export-instance": partial(entries.export_instance, request=job.request),
        "launch-bounds": entries.add_launch_bounds,
        "by-value": entries.pass_by_value,
        "element-sizes": entries.add_element_sizes,
        "panics": panics.replace,
        "runtime": messages.link_runtime,
        # The code that the replaced functions called is dead now, and each later pass would read it.
        "drop-unused": _llvm("globaldce"),
        "back-edges": counted_loops.join_back_edges,
        "unroll-hints": unrolling.annotate_loops,
        "wide-casts": arithmetic.expand_wide_casts,
        "shared-arrays": state_spaces.lower_shared_arrays,
        "barriers": state_spaces.lower_barriers,
        "dynamic-shared": state_spaces.lower_dynamic_shared,
        "constants": state_spaces.lower_constants,
        "address-casts": state_spaces.define_address_casts,
        "remainders": arithmetic.use_exact_remainders,
        "maths-library": arithmetic.use_maths_library,
        "convergent-assembly": attributes.mark_assembly_convergent,
        "drop-readonly": attributes.drop_readonly,
        "allow-aliasing": partial(attributes.allow_aliasing, written=job.written_references),
        "drop-target": attributes.drop_target,
        "link-maths": partial(linking.link_maths, libraries=job.libraries, output=output),
        "internalise": entries.internalise_others,
        # Panics are inlined first, while each still has its own source line: later passes merge calls that look alike.
        "inline": _llvm("globaldce,always-inline"),
        # These bring each loop into a plain form, while it is still rolled, and then take its checks out.
        "simplify": _llvm(_SIMPLIFY),
        "inline-single-calls": entries.inline_single_calls,
        # An iterator's `Option` needs this to become a loop's test, and LLVM leaves it out for any GPU.
        "thread-jumps": _llvm("function(loop-simplify,jump-threading)", has_target=False),
        "rotate-loops": counted_loops.rotate,
        "hoist-checks": loop_versioning.hoist_checks,
        "spare-outer-loops": unrolling.spare_outer_loops,
        "optimise": _llvm("default<O3>"),
        # Unrolling leaves constants deep inside sums. At the top of a sum, they become the offsets of addresses.
        "reassociate": _llvm("function(reassociate,early-cse,instcombine<no-verify-fixpoint>)"),
        "spare-windows": unrolling.spare_windows,
        "merge-checks": check_merging.merge_checks,
        "small-launches": small_launches.narrow_indices,
        # These prepare the optimised IR for code generation.
        "conversions": arithmetic.use_saturating_conversions,
        "entry-names": entries.restore_names,
        "atomic-fences": atomics.add_fences,
        "compiler-fences": atomics.lower_compiler_fences,
        "wide-copies": copies.widen,
        "atomic-spaces": atomics.add_state_spaces,
        "fma": partial(arithmetic.allow_fusing, request=job.request),
    }


def _llvm(pipeline: str, *, unroll: bool = True, has_target: bool = True) -> Pass:
    return partial(Module.run_passes, pipeline=pipeline, unroll=unroll, has_target=has_target)
