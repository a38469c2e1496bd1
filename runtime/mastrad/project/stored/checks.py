from mastrad.project.stored import Faults as Faults
