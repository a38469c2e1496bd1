from mastrad.project.build import Manifest as Manifest
