package figure

import "gonum.org/v1/plot/vg"

// keyRows breaks keys into rows that fit the figure.
func keyRows(keys []Key, room vg.Length) (rows [][]Key) {
	used := room
	for _, key := range keys {
		key.Label = Plain.Fit(key.Label, maxLabel)
		width := 23 + Plain.Width(key.Label)
		used += width
		if used > room {
			rows, used = append(rows, nil), margin+width
		}
		rows[len(rows)-1] = append(rows[len(rows)-1], key)
	}
	return rows
}

func keysHeight(keys []Key, width vg.Length) vg.Length {
	return vg.Length(len(keyRows(keys, width)))*lineHeight + 4
}

// head writes a title, and under it the keys.
func (c Canvas) head(title string, keys []Key) {
	c.Text(Strong, margin, lineHeight/2+2, Strong.Fit(title, c.Width-2*margin))
	drawKeys(c, lineHeight+4, keys)
}

func headHeight(keys []Key, width vg.Length) vg.Length {
	return lineHeight + 4 + keysHeight(keys, width)
}

func drawKeys(c Canvas, top vg.Length, keys []Key) {
	for i, row := range keyRows(keys, c.Width) {
		c.Legend(margin, top+(vg.Length(i)+0.5)*lineHeight, row)
	}
}
