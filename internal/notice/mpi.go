package notice

import "github.com/rawlat/rawlat/rawlat/record"

// RankLost is why a run with the layer mpi ended early: a rank or its library died, stalled or failed.
const RankLost record.Code = "rank-lost"
