from mastrad.project.build import gather as gather
