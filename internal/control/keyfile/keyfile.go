// Package keyfile finds the key of the control channel: in RAWLAT_KEY, or else
// in a file in the user's configuration folder.
package keyfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rawlat/rawlat/internal/control"
	"github.com/rawlat/rawlat/internal/store"
)

// Variable is the environment variable that holds a key.
const Variable = "RAWLAT_KEY"

// Load returns the key and says where it came from.
func Load() (key control.Key, from string, err error) {
	if text := os.Getenv(Variable); text != "" {
		if key, err = control.ParseKey(text); err != nil {
			err = fmt.Errorf("%s is no key: %w", Variable, err)
		}
		return key, Variable, err
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return key, "", fmt.Errorf("no folder for the key file (%w): set %s", err, Variable)
	}
	path := filepath.Join(dir, "rawlat", "key")
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return key, path, missing(path)
	} else if err != nil {
		return key, path, err
	}
	if info.Mode().Perm()&0o077 != 0 {
		return key, path, fmt.Errorf("other users have access to the key: run 'chmod 600 %s'", path)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return key, path, err
	}
	if key, err = control.ParseKey(string(text)); err != nil {
		err = fmt.Errorf("%s holds no key: %w", path, err)
	}
	return key, path, err
}

type missing string

func (path missing) Error() string {
	return fmt.Sprintf("no key: 'rawlat serve' makes one on the far host; copy it to %s, set %s, or use --ssh",
		string(path), Variable)
}

// LoadOrCreate is Load, but makes the file if there is no key yet.
func LoadOrCreate() (key control.Key, from string, err error) {
	key, path, err := Load()
	if _, absent := errors.AsType[missing](err); !absent {
		return key, path, err
	}
	if err := store.CreateSecret(path, control.NewKey().Hex()+"\n"); err != nil {
		return key, path, fmt.Errorf("cannot make a key file (%w): set %s", err, Variable)
	}
	return Load()
}
