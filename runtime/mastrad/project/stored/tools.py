from mastrad.project.stored import ToolCatalog as ToolCatalog
