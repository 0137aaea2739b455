package record

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
)

func TestAStringEndsWhereJSONEndsIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		inside := make([]byte, random.IntN(8))
		for i := range inside {
			inside[i] = `\"a`[random.IntN(3)]
		}
		quoted, err := json.Marshal(string(inside))
		if err != nil {
			t.Fatal(err)
		}
		if end := closingQuote([]byte(`\`+string(quoted)+`,"b"`), 1); end != len(quoted) {
			t.Fatalf("%s ends at %d, want %d", quoted, end, len(quoted))
		}
		for cut := 1; cut < len(quoted); cut++ {
			if end := closingQuote(quoted[:cut], 0); end != cut {
				t.Fatalf("%s is open, and ends at %d, want %d", quoted[:cut], end, cut)
			}
		}
	}
}
