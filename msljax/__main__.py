"""`python -m msljax`."""

from msljax.cli.main import launch

if __name__ == "__main__":
    launch()
