"""What the benchmarks that write GGUF files share."""

import argparse
import sysconfig
from pathlib import Path

PROGRAM = Path(sysconfig.get_path("scripts")) / "voxrecipe-check"


def size_and_folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder")
    return parser.parse_args()


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
