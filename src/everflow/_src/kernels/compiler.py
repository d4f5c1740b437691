"""Turns the generators' output into object code for one CPU."""

from llvmlite import binding, ir

from everflow._src.kernels import emit_copies, emit_pooling, emit_product, emit_runner, stages
from everflow._src.kernels.host import VectorUnit


def object_code(machine: binding.TargetMachine, unit: VectorUnit) -> bytes:
    """Every kernel, and the code that runs plans, as one object file."""
    source = ir.Module("everflow_kernels")
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    emit_copies.emit(source)
    emit_pooling.emit(source)
    emit_product.emit(source, unit)
    emit_runner.emit(source, stages.Kernel.PRODUCT + len(stages.tiles(unit)))

    module = binding.parse_assembly(str(source), binding.create_context())
    module.verify()
    # The generators vectorise by hand, so a few cleaning passes do as well as a whole pipeline.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))
