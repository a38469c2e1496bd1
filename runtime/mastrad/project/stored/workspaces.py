from mastrad.project.stored import check_confined as check_confined
from mastrad.project.stored import storable as storable
