from support import control_programs as programs
from support.cases import Case, floats

X, W = floats(3, 2), floats(2)

# A list cannot hold a batch, and a callback takes one element at a time.
IN_A_LOOP = {
    programs.maps_and_scans,
    programs.nested_maps,
    programs.reading_back,
    programs.growing_array,
    programs.conditional_write,
    programs.whole_arrays,
    programs.uneven_pieces,
    programs.callback_in_loop,
}
SHAPED_AT_RUN_TIME = {
    programs.shape_arithmetic,
    programs.growing_array,
    programs.growing_shape,
    programs.uneven_pieces,
    programs.conditional_write,
    programs.whole_arrays,
}

CASES = [
    Case(
        program.__name__,
        program,
        X,
        W,
        gradient=1,
        compiles=program in programs.COMPILED_WHOLE,
        dynamic=program in SHAPED_AT_RUN_TIME,
        vectorizes=program not in IN_A_LOOP,
        tolerance=1e-4,
    )
    for program in programs.COMPILED_WHOLE + programs.PARTLY_ON_HOST
]
