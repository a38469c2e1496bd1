from mastrad.project.project import open_lifespan as open_lifespan
