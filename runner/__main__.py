from voxrecipe.runner.cli import program

program()
