_target_: potentials.Potential
name: painn
