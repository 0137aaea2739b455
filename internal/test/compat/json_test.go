package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rawlat/rawlat/internal/test/rig"
)

// The keys of one kind of document are pooled over all its answers, so that a better analysis may
// withhold a figure of one file, or give one that the release withheld.
func TestJSONKeysStay(t *testing.T) {
	then, now := map[output]schema{}, map[output]schema{}
	for _, one := range newest.replays(t, output.isJSON) {
		kind := one.then.Output
		if then[kind] == nil {
			then[kind], now[kind] = schema{}, schema{}
		}
		then[kind].add(parseJSON(t, one.then.Stdout))
		now[kind].add(parseJSON(t, one.now.Stdout))
	}
	for kind := range then {
		t.Logf("%s has %d keys", kind, len(then[kind]))
		fail(t, string(kind), then[kind].lostIn(now[kind]))
	}
}

// document is a JSON document, flattened: each value by its path, such as ".series[0].rtt_ns.p50".
type document map[string]value

// value is a JSON value. Only a number, string or boolean has a text.
type value struct{ kind, text string }

const null = "null"

// parseJSON reads exactly one document, and keeps every digit of its numbers.
func parseJSON(t testing.TB, text string) document {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var root any
	if err := decoder.Decode(&root); err != nil || !json.Valid([]byte(text)) {
		t.Fatalf("this is not one JSON document (%v): %.300q", err, text)
	}
	d := document{}
	d.add("", root)
	return d
}

// flatten is parseJSON for what a Go value is written as.
func flatten[T any](t testing.TB, from T) document {
	t.Helper()
	text, err := json.Marshal(from)
	rig.Must(t, err)
	return parseJSON(t, string(text))
}

func (d document) add(path string, node any) {
	switch node := node.(type) {
	case map[string]any:
		d[path] = value{kind: "object"}
		for key, member := range node {
			d.add(path+"."+key, member)
		}
	case []any:
		d[path] = value{kind: "array"}
		for i, member := range node {
			d.add(fmt.Sprintf("%s[%d]", path, i), member)
		}
	case json.Number:
		d[path] = value{"number", node.String()}
	case string:
		d[path] = value{"string", node}
	case bool:
		d[path] = value{"boolean", fmt.Sprint(node)}
	default:
		d[path] = value{kind: null}
	}
}

var index = regexp.MustCompile(`\[\d+\]`)

// keyOf returns a path without its indexes, such as ".series[].rtt_ns.p50".
func keyOf(path string) string { return index.ReplaceAllString(path, "[]") }

// changedIn returns the values at the chosen keys that a later document does not repeat, and the
// arrays among them that have grown. What was null may have got a value.
func (d document) changedIn(now document, chosen *regexp.Regexp) (broken []string) {
	for path, was := range d {
		if is := now[path]; is != was && was.kind != null && chosen.MatchString(keyOf(path)) {
			broken = append(broken, fmt.Sprintf("%s is %v, was %v", path, is, was))
		}
	}
	for path := range now {
		if _, had := d[path]; !had && strings.HasSuffix(path, "]") && chosen.MatchString(keyOf(path)) {
			if d[path[:strings.LastIndex(path, "[")]].kind == "array" {
				broken = append(broken, path+" was not there")
			}
		}
	}
	slices.Sort(broken)
	return broken
}

// schema has, for each key, the types other than null that were seen there.
type schema map[string][]string

func schemaOf(d document) schema {
	s := schema{}
	s.add(d)
	return s
}

// withinSegment matches a key below a segment's name. Each name must stay, but which figures a
// segment has is up to analysis, so those are pooled over all segments.
var withinSegment = regexp.MustCompile(`(\.(?:segments|spans)_ns)\.[^.]+\.`)

// sentenceAsKey matches a key of "codes". Those are sentences, whose wording may change.
var sentenceAsKey = regexp.MustCompile(`(?s)(\.codes)\..*`)

func (s schema) add(d document) {
	for path, v := range d {
		key := withinSegment.ReplaceAllString(keyOf(path), "$1.*.")
		key = sentenceAsKey.ReplaceAllString(key, "$1.*")
		kinds := s[key]
		if v.kind != null && !slices.Contains(kinds, v.kind) {
			kinds = append(kinds, v.kind)
			slices.Sort(kinds)
		}
		s[key] = kinds
	}
}

// lostIn returns the keys that a later schema lacks, or has with other types.
func (s schema) lostIn(now schema) (broken []string) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		is, has := now[key]
		// A release may have nothing to warn of where an earlier one had.
		if list, inList := strings.CutSuffix(key, "[]"); !has && inList && now[list] != nil &&
			(strings.HasSuffix(list, ".warnings") || strings.HasSuffix(list, ".notes")) {
			continue
		}
		if !has {
			broken = append(broken, key+" is gone")
		} else if was := s[key]; len(was) > 0 && !slices.Equal(is, was) {
			broken = append(broken, fmt.Sprintf("%s has the type %v, had %v", key, is, was))
		}
	}
	return broken
}

const sampleJSON = `{"warnings": ["a"], "series": [{"sent": 9007199254740993, "rtt_ns": {"p50": 7, "p99": null}}]}`

func TestTheKeyCheckerFindsEachBreak(t *testing.T) {
	check := func(then, now string) []string {
		return schemaOf(parseJSON(t, then)).lostIn(schemaOf(parseJSON(t, now)))
	}
	tryEdits(t, sampleJSON, check, []edit{
		{`"p50"`, `"median"`, ".series[].rtt_ns.p50 is gone"},
		{`, "p99": null`, ``, ".series[].rtt_ns.p99 is gone"},
		{`7,`, `"7",`, "p50 has the type [string]"},
		{`7,`, `null,`, "p50 has the type []"},
		{`"a"`, `"a", {"code": "b"}`, ".warnings[] has the type [object string]"},
		{`null`, `8, "p10": 6`, ""},
	})
}

func TestTheFigureCheckerFindsEachBreak(t *testing.T) {
	check := func(then, now string) []string {
		return changedFigures(parseJSON(t, then), parseJSON(t, now), runJSON)
	}
	const lossy = `{"series": [{"lost": 2, "rtt_ns": {"p50": 7, "p99": 9}}]}`
	tryEdits(t, lossy, check, []edit{
		{`9}`, `null}`, ""},
		{`9}`, `10}`, "p99 is {number 10}"},
		{`7`, `null`, "p50 is {null }"},
		{`"rtt_ns"`, `"rtt_ns": {"p50": 6}, "instrumented_rtt_ns"`, ""},
		{`9}`, `9}, "instrumented_rtt_ns": {"p50": 8, "p99": 9}`, "p50 is {number 8}"},
	})
	tryEdits(t, strings.Replace(lossy, `"lost": 2`, `"lost": 0`, 1), check, []edit{{`9}`, `null}`, "p99 is {null }"}})
	tryEdits(t, sampleJSON, check, []edit{
		{`7,`, `8,`, ".series[0].rtt_ns.p50 is {number 8}"},
		{`993`, `992`, ".series[0].sent"},
		{`}}]`, `}}, {}]`, ".series[1] was not there"},
		{`null`, `8`, ""},
		{`"a"`, `"b", "c"`, ""},
	})
}
