# What the test groups need besides everflow: sets `tensorflow`, `servers` and `libraries`.

# TensorFlow 2.21 fails to import beside NumPy 2.6, and does not say so to the installer.
tensorflow_environment() {
    uv venv --quiet --python python3 "$1" &&
        uv pip install --quiet --python "$1" tensorflow-cpu==2.21.0 'numpy<2.6' cloudpickle pytest scipy \
            tensorboard==2.22.0 &&
        # Without its dependencies, so that its telemetry package stays out.
        uv pip install --quiet --python "$1" --no-deps openvino==2026.5.1
}

# Without dependencies, because some of these ask for TensorFlow.
python_packages() {
    uv pip install --quiet --python python3 --no-deps --target "$1" "${@:2}"
}

tensorflow="$(cached tensorflow_environment)/bin/python"
servers=$(cached conda_packages minio-server kubernetes-helm kubernetes-server kubernetes-client etcd)
mapfile -t requirements < <(sed -E '/^\s*(#|$)/d; s/\s+#.*//' tests/libraries/requirements.txt)
libraries=$(cached python_packages "${requirements[@]}")
