"""Compiles `protos/schema/*.proto` into the descriptor set that everflow loads. Needs grpcio-tools."""

import argparse
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).resolve().parents[1] / "src" / "everflow" / "_src" / "protos"
SCHEMA = PROTOS / "schema"
DESCRIPTORS = PROTOS / "descriptors.binpb"


def compile_schema() -> bytes:
    """The serialized FileDescriptorSet, in which each file follows those that it imports."""
    sources = sorted(path.name for path in SCHEMA.glob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / DESCRIPTORS.name
        flags = [f"--proto_path={SCHEMA}", "--include_imports", f"--descriptor_set_out={output}"]
        if protoc.main(["protoc", *flags, *sources]) != 0:
            sys.exit("protoc rejected the schema")
        return output.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if the set is out of date")
    check = parser.parse_args().check
    compiled = compile_schema()
    if not check:
        DESCRIPTORS.write_bytes(compiled)
    elif DESCRIPTORS.read_bytes() != compiled:
        sys.exit(f"{DESCRIPTORS.name} is out of date: run python tools/generate_protos.py")


if __name__ == "__main__":
    main()
