_target_: potentials.Potential
name: schnet
