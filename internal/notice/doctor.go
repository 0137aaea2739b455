package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Why doctor finds that a host cannot do something, besides Privilege and Failed.
const (
	NoHardwareStamps record.Code = "no-hardware-stamps"
	SetcapCopy       record.Code = "setcap-copy"
)
