package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/probe"
)

// parsed is a flag whose text is read by a function of its own.
type parsed[T any] struct {
	into        *T
	parse       func(string) (T, error)
	placeholder string
	text        string
}

func flagOf[T any](into *T, placeholder string, parse func(string) (T, error)) *parsed[T] {
	return &parsed[T]{into: into, parse: parse, placeholder: placeholder}
}

func (p *parsed[T]) Set(text string) (err error) {
	p.text = text
	*p.into, err = p.parse(text)
	return err
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return p.placeholder }

// listOf reads items that are separated by commas.
func listOf[T any](parse func(string) (T, error)) func(string) ([]T, error) {
	return func(text string) (items []T, err error) {
		for field := range strings.SplitSeq(text, ",") {
			item, err := parse(strings.TrimSpace(field))
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		return items, nil
	}
}

// oneOf reads a word from a fixed set.
func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		var names []string
		for _, choice := range choices {
			if strings.EqualFold(text, string(choice)) {
				return choice, nil
			}
			names = append(names, string(choice))
		}
		return "", fmt.Errorf("%q is not one of %s", text, strings.Join(names, ", "))
	}
}

func parseCount(text string) (int, error) {
	count, err := units.ParseNumber(text)
	if err == nil && count != math.Trunc(count) {
		err = fmt.Errorf("%q is not a whole number", text)
	}
	return int(count), err
}

func parseWhole(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("%q is not a small whole number", text)
	}
	return int(n), nil
}

func parseCPUs(text string) ([]int, error) {
	cpus := host.ParseCPUs(text)
	if len(cpus) == 0 {
		return nil, fmt.Errorf("%q names no CPU: write 3, or 2,4-7 for several pairs", text)
	}
	return cpus, nil
}

func parsePorts(text string) (ports probe.Ports, err error) {
	_, err = fmt.Sscanf(text+"\n", "%d-%d\n", &ports.First, &ports.Last)
	if err != nil || ports.First == 0 || ports.First > ports.Last {
		return ports, fmt.Errorf("%q is no range of ports: write it as 18701-18799", text)
	}
	return ports, nil
}
