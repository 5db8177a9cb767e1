from tests.orchestrators.slurm.harness import nodes_programs, site, slurm

__all__ = ["nodes_programs", "site", "slurm"]
