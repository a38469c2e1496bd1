from mastrad.project.stored import join as join
