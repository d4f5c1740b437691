"""Generates the code that runs a plan on several threads, for eager calls and for XLA.

Threads draw task numbers from one counter. A thread waits only for tasks that running threads have
already drawn, so a helper that starts late, or never, delays nobody. Such a helper may outlive the
call, which is why the job is on the heap and counts its references.
"""

from collections.abc import Callable

from llvmlite import ir

from everflow._src.kernels.emit import (
    BYTE,
    INT,
    INT32,
    POINTER,
    VOID,
    Array,
    Function,
    Value,
    Variable,
    kernel_name,
)
from everflow._src.kernels.native import (
    DATA_OFFSET,
    LIST_OFFSETS,
    MAX_HELPERS,
    MINOR_VERSION,
    RUN,
    SEATS,
    THREAD_LIMIT,
    XLA_HANDLER,
)
from everflow._src.kernels.plan import MAX_BUFFERS, Header, StageHeader

_WORK = "everflow_work"
_HELP = "everflow_help"
_RELEASE = "everflow_release"
_LINGER = "everflow_linger"

_YIELDS_BEFORE_SLEEP = 400
_SLEEP_MICROSECONDS = 50
_YIELDS_BEFORE_LEAVING = 3000  # about a millisecond

# What the seat of an eager helper holds, if not the address of its job.
_EMPTY, _WAITING = 0, 1

# The words of a job.
_NEXT_TASK, _FINISHED, _REFERENCES, _TASKS, _PLAN, _BUFFERS, _JOB_WORDS = range(7)

# Byte offsets in the structures of xla/ffi/api/c_api.h, which are alike in the versions that we accept.
_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT = 8, 16, 24
_FRAME_OPERANDS, _FRAME_RESULTS, _FRAME_ATTRIBUTE_VALUES = 40, 80, 160
_LIST_SIZE, _LIST_ITEMS = 16, 32
_BUFFER_DATA, _ARRAY_DATA = 24, 16
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_EXTENSION_TYPE = 8, 24, 1
_METADATA_VERSION_SIZE, _METADATA_MAJOR, _METADATA_MINOR, _METADATA_TRAITS = 8, 24, 28, 32
_API_ERROR_DESTROY, _API_SCHEDULE, _API_THREAD_COUNT = 64, 136, 144
_VERSION_SIZE = 24


def emit(module: ir.Module, kernel_count: int) -> None:
    ir.GlobalVariable(module, INT, THREAD_LIMIT).initializer = INT(1)
    ir.GlobalVariable(module, INT32, MINOR_VERSION).initializer = INT32(0)
    _emit_work(module, kernel_count)
    with Function(module, _RELEASE, VOID, [POINTER]) as code:
        job = code.parameters[0].array_of(INT)
        with code.when((job + _REFERENCES).atomic_add(-1).equals(1)):
            code.call("free", VOID, job.pointer)
    with Function(module, _HELP, POINTER, [POINTER]) as code:
        code.call(_WORK, VOID, *code.parameters)
        code.call(_RELEASE, VOID, *code.parameters)
    _emit_eager_entry(module)
    _emit_xla_handler(module)


def _pointers(words: Array) -> Array:
    return words.pointer.array_of(POINTER)


def _field(structure: Value, offset: int, kind: ir.Type = POINTER) -> Array:
    return (structure.array_of(BYTE) + offset).pointer.array_of(kind)


def _wait_for(code: Function, job: Array, finished: Value) -> None:
    """Most waits are for the end of one task. A long one means a busy machine, which needs the core."""
    turns = Variable(code.constant(0))
    with code.repeat_while(lambda: (job + _FINISHED).atomic_load() < finished):
        with code.branches(turns.get() < _YIELDS_BEFORE_SLEEP) as (briefly, long):
            with briefly:
                code.call("sched_yield", INT32)
            with long:
                code.call("usleep", INT32, code.constant(_SLEEP_MICROSECONDS, INT32))
        turns.set(turns.get() + 1)


def _emit_work(module: ir.Module, kernel_count: int) -> None:
    """Runs tasks until none is left. The plan is read only while a task is held, so it is alive."""
    with Function(module, _WORK, VOID, [POINTER]) as code:
        job = code.parameters[0].array_of(INT)
        plan, buffers = _pointers(job)[_PLAN].array_of(INT), _pointers(job)[_BUFFERS]
        position = Variable(code.constant(len(Header._fields)))
        task = Variable((job + _NEXT_TASK).atomic_add(1))

        def stage() -> StageHeader:
            return (plan + position.get()).read(StageHeader)

        with code.repeat_while(lambda: task.get() < job[_TASKS]):
            with code.repeat_while(lambda: task.get() >= stage().end):
                position.set(position.get() + stage().words)
            header = stage()
            _wait_for(code, job, header.starts_after)
            arguments = plan + position.get() + len(header)
            for number in range(kernel_count):
                with code.when(header.kernel.equals(number)):
                    code.call(
                        kernel_name(number), VOID, arguments.pointer, buffers, task.get() - header.first
                    )
            (job + _FINISHED).atomic_add(1)
            task.set((job + _NEXT_TASK).atomic_add(1))


def _run(
    code: Function, plan: Value, buffers: Value, limit: Value, hire: Callable[[Value, Value], Value]
) -> None:
    """Runs a plan here and on helpers. `hire(job, number)` emits a start, and gives whether it failed."""
    header = plan.array_of(INT).read(Header)

    def new_job(memory: Value) -> Array:
        job = memory.array_of(INT)
        job[_NEXT_TASK], job[_FINISHED], job[_REFERENCES], job[_TASKS] = 0, 0, 1, header.tasks
        _pointers(job)[_PLAN], _pointers(job)[_BUFFERS] = plan, buffers
        return job

    heap = Variable(code.constant(0, POINTER))
    with code.when(header.threads.at_most(limit) > 1):
        heap.set(code.call("malloc", POINTER, code.constant(8 * _JOB_WORDS)))
    memory = heap.get()
    with code.branches(memory.equals(0)) as (alone, shared):
        with alone:
            code.call(_WORK, VOID, new_job(code.stack(INT, _JOB_WORDS).pointer).pointer)
        with shared:
            job = new_job(memory)
            with code.loop(1, header.threads.at_most(limit)) as number:
                (job + _REFERENCES).atomic_add(1)
                with code.when(hire(memory, number)):
                    (job + _REFERENCES).atomic_add(-1)
            code.call(_WORK, VOID, memory)
            _wait_for(code, job, header.tasks)
            code.call(_RELEASE, VOID, memory)


def _emit_eager_entry(module: ir.Module) -> None:
    """`run(plan, threads, arrays)`. A helper lingers briefly for the next call, and then ends.

    So a run of eager ops starts few threads, and no thread is left to compete with XLA's or BLAS's.
    """
    ir.GlobalVariable(module, ir.ArrayType(INT, MAX_HELPERS), SEATS).initializer = ir.Constant(
        ir.ArrayType(INT, MAX_HELPERS), None
    )
    with Function(module, _LINGER, POINTER, [POINTER]) as code:
        seat, turns = code.parameters[0].array_of(INT), Variable(code.constant(0))
        with code.repeat_while(lambda: turns.get() >= 0):
            job = seat.atomic_load()
            with code.branches(job.equals(_WAITING)) as (idle, hired):
                with hired:
                    code.call(_HELP, POINTER, _pointers(seat)[0])
                    seat.atomic_replace(job, _WAITING)
                    turns.set(code.constant(0))
                with idle:
                    code.call("sched_yield", INT32)
                    turns.add(1)
                    is_late = turns.get() > _YIELDS_BEFORE_LEAVING
                    with code.when(is_late), code.when(seat.atomic_replace(_WAITING, _EMPTY)):
                        code.leave()

    with Function(module, RUN, VOID, [POINTER, INT, POINTER]) as code:

        def hire(job: Value, number: Value) -> Value:
            seat, word = code.address_of(SEATS).array_of(INT) + (number - 1), code.stack(INT, 1)
            _pointers(word)[0] = job
            failed = Variable(seat.atomic_replace(_WAITING, word[0]).equals(0))
            with code.when(failed.get()), code.when(seat.atomic_replace(_EMPTY, word[0])):
                thread, defaults = code.stack(INT, 1), code.constant(0, POINTER)
                start = code.address_of(_LINGER), seat.pointer
                failed.set(code.call("pthread_create", INT32, thread.pointer, defaults, *start).differs(0))
                with code.branches(failed.get()) as (refused, started):
                    with refused:
                        seat.atomic_replace(word[0], _EMPTY)
                    with started:
                        code.call("pthread_detach", INT32, thread[0])
            return failed.get()

        plan, threads, arrays = code.parameters
        buffers = code.stack(POINTER, MAX_BUFFERS)
        items = _field(arrays, LIST_OFFSETS[1])[0].array_of(POINTER)
        with code.loop(0, _field(arrays, LIST_OFFSETS[0], INT)[0]) as index:
            buffers[index] = _field(items[index], DATA_OFFSET)[0]
        _run(code, plan, buffers.pointer, threads.at_most(MAX_HELPERS + 1), hire)


def _emit_xla_handler(module: ir.Module) -> None:
    """An XLA FFI handler whose only attribute is the plan, and whose helpers are XLA's threads."""
    with Function(module, XLA_HANDLER, POINTER, [POINTER]) as code:
        (frame,) = code.parameters
        _answer_metadata_query(code, frame)

        buffers = code.stack(POINTER, MAX_BUFFERS)
        filled = code.constant(0)
        for start in (_FRAME_OPERANDS, _FRAME_RESULTS):
            count = _field(frame, start + _LIST_SIZE, INT)[0]
            items = _field(frame, start + _LIST_ITEMS)[0].array_of(POINTER)
            with code.loop(0, count) as index:
                buffers[filled + index] = _field(items[index], _BUFFER_DATA)[0]
            filled += count
        attribute = _field(frame, _FRAME_ATTRIBUTE_VALUES)[0].array_of(POINTER)[0]
        plan = _field(attribute, _ARRAY_DATA)[0]

        context = _field(frame, _FRAME_CONTEXT)[0]
        pool_size = code.stack(INT, 1)
        pool_size[0] = 1
        with code.when(plan.array_of(INT).read(Header).threads > 1):
            # This fails, and leaves the 1, when XLA runs the program without a pool.
            _try_api(code, frame, _API_THREAD_COUNT, context, pool_size.pointer)
        limit = pool_size[0].at_most(code.address_of(THREAD_LIMIT).array_of(INT)[0])

        def schedule(job: Value, number: Value) -> Value:
            return _try_api(code, frame, _API_SCHEDULE, context, code.address_of(_HELP), job)

        _run(code, plan, buffers.pointer, limit, schedule)


def _answer_metadata_query(code: Function, frame: Value) -> None:
    """XLA calls a handler once with no buffers, to ask which version of the interface it speaks."""
    extension = _field(frame, _FRAME_EXTENSION)[0]
    with (
        code.when(extension.differs(0)),
        code.when(_field(extension, _EXTENSION_TYPE, INT32)[0].equals(_METADATA_EXTENSION_TYPE)),
    ):
        metadata = _field(extension, _EXTENSION_METADATA)[0]
        _field(metadata, _METADATA_VERSION_SIZE, INT)[0] = _VERSION_SIZE
        _field(metadata, _METADATA_MAJOR, INT32)[0] = 0
        _field(metadata, _METADATA_MINOR, INT32)[0] = code.address_of(MINOR_VERSION).array_of(INT32)[0]
        _field(metadata, _METADATA_TRAITS, INT32)[0] = 0
        code.leave()


def _call_api(code: Function, frame: Value, function: int, result: ir.Type, *fields: Value) -> Value:
    """Calls XLA with an argument structure: its size, no extension, then `fields`."""
    structure = code.stack(INT, 2 + len(fields))
    structure[0], structure[1] = 8 * (2 + len(fields)), 0
    for index, value in enumerate(fields):
        _pointers(structure)[2 + index] = value
    address = _field(_field(frame, _FRAME_API)[0], function, INT)[0]
    return code.call_pointer(address, result, structure.pointer)


def _try_api(code: Function, frame: Value, function: int, *fields: Value) -> Value:
    """Calls XLA, and gives whether the call failed."""
    error = _call_api(code, frame, function, POINTER, *fields)
    with code.when(error.differs(0)):
        _call_api(code, frame, _API_ERROR_DESTROY, VOID, error)
    return error.differs(0)
