"""Lowering programs for CUDA and TPU, which takes no such hardware."""

import contextlib
import re
import sys

import jax
import pytest

PLATFORMS = "cuda", "tpu"


def lowered(function, *arguments):
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*structure.unflatten(leaves))))
    return jax.export.export(flat, platforms=PLATFORMS)(*leaves).mlir_module()


def default_precision_products(text):
    return [line for line in re.findall(r"stablehlo\.dot.*", text) if "HIGHEST" not in line]


@contextlib.contextmanager
def lowering_each_program():
    """Lowers each of the package's jitted functions at its first call, and gives their names."""
    names, kind = set(), type(jax.jit(id))

    def watched(program):
        def call(*arguments, **options):
            if program.__name__ not in names:
                names.add(program.__name__)
                jax.export.export(program, platforms=PLATFORMS)(*arguments, **options)
            return program(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for module in [m for name, m in sys.modules.items() if name.startswith("msljax.")]:
            for name, value in vars(module).items():
                if isinstance(value, kind):
                    patch.setattr(module, name, watched(value))
        yield names
