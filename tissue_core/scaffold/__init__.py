"""The method of refine=false: compartment maps, plurigaussian layouts, packing and label annealing."""
