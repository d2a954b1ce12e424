"""Settings with which each method learns phantoms in under a minute."""

TREE = {"nodes": 2, "stumps": 24, "root_stumps": 24, "sieve_rooms": 0}
SAMPLES = {"negatives": 20_000, "positives": 2000, "mined": 20, "mining": 2}
TREES = {**SAMPLES, "images": 100, "per_node": 1024, "features_per_node": 512}
COARSE = {
    "resolution": 2,
    "position_step": 4,
    "position_tolerance": 3,
    "turn_step_deg": 10,
    "size_step": 8,
}
SETTINGS = {
    "auto": {"effort": 0.05},
    "msl": {
        **COARSE,
        "samples": TREES,
        "position": {**TREE, "sieve_rooms": 500, "keep": 60},
        "orientation": {**TREE, "keep": 20},
        "scale": {**TREE, "keep": 20},
    },
    "fsl": {
        "resolution": 2,
        "samples": TREES,
        "coarse": {**TREE, "root_stumps": 4, "sieve_rooms": 5000, "keep": 300},
        **{name: {**TREE, "keep": 20} for name in ("bootstrap", "fine1", "fine2")},
    },
    "msdl": {
        **COARSE,
        "samples": SAMPLES,
        **{"side": 10, "widths": (32, 16), "cascade_widths": 8, "cascade": 1},
        **{"pruning_steps": 60, "pruning_rounds": 2, "steps": 300, "cascade_steps": 100},
    },
}
