backend: local
local: {minFree: 20%}
