package units

import "time"

// TimeOfDay returns the time that lies an offset after a run's start, in the
// offset from UTC that the run was started in, wherever its file is read.
func TimeOfDay(started time.Time, offset time.Duration) time.Time {
	_, east := started.Zone()
	at := started.In(time.FixedZone("", east))
	if later := at.Add(offset); later.Year() <= 9999 { // or JSON could not hold it
		return later
	}
	return at
}

// Zone names a time's offset from UTC, such as "UTC" or "UTC+02:00".
func Zone(t time.Time) string {
	if _, east := t.Zone(); east == 0 {
		return "UTC"
	}
	return t.Format("UTC-07:00")
}

// Clock writes a TimeOfDay with its zone, and with its date if that is not the start's.
func Clock(t, started time.Time) string {
	layout := "15:04:05 "
	if t.YearDay() != TimeOfDay(started, 0).YearDay() {
		layout = "2 Jan " + layout
	}
	return t.Format(layout) + Zone(t)
}

// Length is Time for what may last hours, such as "1h5m0s".
func Length(d time.Duration) string {
	if d < 2*time.Minute {
		return Time(d)
	}
	return d.Round(time.Second).String()
}
