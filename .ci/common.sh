# What the scripts of this folder share. They run from the root of the checkout.
unset PYTHONDONTWRITEBYTECODE EVERFLOW_ORACLE_PYTHON

# Downloads, servers and TensorFlow stay here between runs. It is safe to delete.
cache="${EVERFLOW_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/everflow-ci}"
export PIP_CACHE_DIR="$cache/pip" UV_CACHE_DIR="$cache/uv" MAMBA_ROOT_PREFIX="$cache/mamba"
mkdir -p "$cache"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export EVERFLOW_CACHE_DIR="$scratch/cache"
bin="$PWD/.venv/bin"
failures="$scratch/failures"

check() {
    local started=$SECONDS
    echo "== $*"
    "$@" || echo "$*" >>"$failures"
    echo "== $((SECONDS - started)) s"
}

finish() {
    if [[ -s $failures ]]; then
        sed 's/^/FAILED: /' "$failures"
        exit 1
    fi
    echo "All checks passed."
}

# `cached FUNCTION ARGUMENT...` prints a folder that `FUNCTION FOLDER ARGUMENT...` has filled, now or in an earlier run.
cached() {
    local folder
    folder="$cache/$1-$( (declare -f "$1"; echo "$*"; python3 -VV) | sha256sum | cut -c1-12)"
    if [[ ! -e $folder.done ]]; then
        rm -rf "$folder"
        "$1" "$folder" "${@:2}" >&2 || return
        touch "$folder.done"
    fi
    echo "$folder"
}

conda_packages() {
    micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}"
}

installer() {
    python3 -m pip install --quiet --disable-pip-version-check --target "$1" uv
}
PATH="$(cached installer)/bin:$PATH"

# Where the machine allows it, the command sees no network but loopback.
on_loopback() {
    if unshare --map-root-user --net ip link set lo up 2>/dev/null; then
        unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
    else
        "$@"
    fi
}
