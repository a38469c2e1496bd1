from mastrad.project.build import write as write
