"""The methods of the two papers: `msl`, `fsl` and `msdl`."""
