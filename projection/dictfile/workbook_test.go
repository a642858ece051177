package dictfile

import (
	"archive/zip"
	"bytes"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	"github.com/rp-dag/rp-dag/client/wire"
)

// formatted is a cell with a number format: the id of a built-in one, or its text.
type formatted struct{ value, format any }

func fillSheet(t *testing.T, book *excelize.File, sheet string, rows ...[]any) {
	_, err := book.NewSheet(sheet)
	require.NoError(t, err)
	for y, cells := range rows {
		for x, value := range cells {
			address := string(rune('A'+x)) + strconv.Itoa(y+1)
			styled, hasFormat := value.(formatted)
			if !hasFormat {
				require.NoError(t, book.SetCellValue(sheet, address, value))
				continue
			}
			var style excelize.Style
			style.NumFmt, _ = styled.format.(int)
			if text, isCustom := styled.format.(string); isCustom {
				style.CustomNumFmt = &text
			}
			id, err := book.NewStyle(&style)
			require.NoError(t, err)
			require.NoError(t, book.SetCellValue(sheet, address, styled.value))
			require.NoError(t, book.SetCellStyle(sheet, address, address, id))
		}
	}
}

func saved(t *testing.T, book *excelize.File) string {
	file, err := book.WriteToBuffer()
	require.NoError(t, err)
	return file.String()
}

// rewritten changes the XML of a workbook.
func rewritten(t *testing.T, file, old, replacement string) string {
	archive, err := zip.NewReader(strings.NewReader(file), int64(len(file)))
	require.NoError(t, err)
	var out bytes.Buffer
	changed := zip.NewWriter(&out)
	for _, part := range archive.File {
		r, err := part.Open()
		require.NoError(t, err)
		text, err := io.ReadAll(r)
		require.NoError(t, err)
		w, err := changed.Create(part.Name)
		require.NoError(t, err)
		_, err = io.WriteString(w, strings.ReplaceAll(string(text), old, replacement))
		require.NoError(t, err)
	}
	require.NoError(t, changed.Close())
	return out.String()
}

func TestAWorkbooksCellsKeepTheirTypes(t *testing.T) {
	tenth := 0.1
	for _, c := range []struct {
		column string
		cell   any
		want   string
	}{
		{"mass_kg", 1.234, `{"mass_kg":1.234}`},
		{"mass_kg", "1.234", `{"mass_kg":1234}`},
		{"mass_kg", tenth + 0.2, `{"mass_kg":0.3}`},
		{"mass_kg", formatted{1234.567, "#,##0 \"kg\""}, `{"mass_kg":1234.567}`},
		{"mass_kg", formatted{0.125, 9}, `{"mass_kg":0.125}`},
		{"mass_kg", formatted{7.5, "000"}, `{"mass_kg":7.5}`},
		{"mass_kg", formatted{45355, 14}, `"2024-03-04" is not a number`},
		{"launch.year", formatted{12000, 3}, `{"launch":{"year":12000}}`},
		{"launch.year", 9007199254740993, `{"launch":{"year":9007199254740993}}`},
		{"code", "007", `{"code":"007"}`},
		{"code", 36, `{"code":"36"}`},
		{"code", formatted{36, "000"}, `{"code":"036"}`},
		{"code", formatted{0.5625, 20}, `{"code":"13:30:00"}`},
		{"crewed", true, `{"crewed":true}`},
		{"crewed", false, `{"crewed":false}`},
		{"since", formatted{45355, 14}, `{"since":"2024-03-04"}`},
		{"since", formatted{45355, `[$-407]d\.\ mmmm\ yyyy;@`}, `{"since":"2024-03-04"}`},
		{"since", 45355, `"45355" is not an ISO date`},
		{"seen", formatted{45355.5625, 22}, `{"seen":"2024-03-04T13:30:00Z"}`},
		{"name", 1984, `{"name":"1984"}`},
		{"name", "#N/A", "is a spreadsheet's error"},
		{"extra", 5, `{"extra":5}`},
		{"extra", true, `{"extra":true}`},
		{"extra", "5", `{"extra":"5"}`},
		{"extra", nil, `7 {}`},
	} {
		book := excelize.NewFile()
		fillSheet(t, book, "Sheet1", []any{"Fleet"}, nil, []any{"key", c.column}, []any{7, c.cell})
		require.Contains(t, readText(t, saved(t, book), ReadOptions{Decimal: ',', TimeZone: time.UTC}), c.want, c)
	}
}

func TestWorkbooksAsPeopleKeepThem(t *testing.T) {
	book := excelize.NewFile()
	require.NoError(t, book.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: new(true)}))
	fillSheet(t, book, "Data", []any{"key", "code", "since"}, []any{"A", "x", formatted{43893, 14}}, []any{"B"})
	require.NoError(t, book.MergeCell("Data", "B2", "B3"))
	const want = `A {"code":"x","since":"2024-03-04"}` + "\n" + `B {"code":"x"}`
	require.Equal(t, want, readText(t, saved(t, book), ReadOptions{}), "an empty sheet does not count")

	fillSheet(t, book, "Notes", []any{"key"}, []any{"N"})
	require.Contains(t, readText(t, saved(t, book), ReadOptions{}), `sheets "Sheet1", "Data", "Notes"; say which with --sheet`)
	require.Equal(t, want, readText(t, saved(t, book), ReadOptions{Sheet: "data"}))
	require.Contains(t, readText(t, saved(t, book), ReadOptions{Sheet: "other"}), `no single sheet "other"`)
	require.NoError(t, book.SetSheetName("Data", "Craft"))
	require.Equal(t, want, readText(t, saved(t, book), ReadOptions{}), "it is called like the dictionary")
	require.Contains(t, readText(t, "key\nA\n", ReadOptions{Sheet: "Data"}), "--sheet is for .xlsx")
}

func TestWorkbooksAsOtherProgramsWriteThem(t *testing.T) {
	book := excelize.NewFile()
	fillSheet(t, book, "Sheet1", []any{"key", "extra", "since"}, []any{"A", 11, formatted{45355, 14}})
	for _, change := range [][2]string{
		{` r="B2"`, ` t="n"`}, {`<row r="2"`, `<row`}, {`Target="worksheets/`, `Target="/xl/worksheets/`},
		{`<c r="C2"`, "\n  <c\n r='C2'"}, {`encoding="UTF-8"`, `encoding="windows-1252"`},
	} {
		file := rewritten(t, saved(t, book), change[0], change[1])
		require.Equal(t, `A {"extra":11,"since":"2024-03-04"}`, readText(t, file, ReadOptions{}), change)
	}
}

func TestAWorkbookThatIsNotWholeIsNotMisread(t *testing.T) {
	book := excelize.NewFile()
	fillSheet(t, book, "Sheet1", []any{"key", "mass_kg"}, []any{"A", 11}, []any{"B", 22})
	file := saved(t, book)
	require.Contains(t, readText(t, rewritten(t, file, "<v>11</v>", "<f>5+6</f><v></v>"), ReadOptions{}),
		"line 2: cell B2: the formula =5+6 was never computed")
	require.Contains(t, readText(t, rewritten(t, file, "<v>11</v>", "<f>5+6</f><v>11</v>"), ReadOptions{}), `A {"mass_kg":11}`)
	require.Regexp(t, `^error: sheet "Sheet1" cannot be read`, readText(t, rewritten(t, file, `<row r="3"`, `<<row r="3"`), ReadOptions{}))
	require.Regexp(t, `^error: this is not a whole .xlsx`, readText(t, file[:len(file)/2], ReadOptions{}))
	require.Contains(t, readText(t, oldExcelMagic, ReadOptions{}), "save it as .xlsx")
}

func TestAnExportedWorkbookHasTypedCellsAndNoFormula(t *testing.T) {
	var out bytes.Buffer
	record := wire.Record{Key: "007", Data: []byte(`{"name":{"ru":"=1+1"},"mass_kg":1.5,"crewed":true,"since":"2024-03-04"}`)}
	require.NoError(t, WriteWorkbook(&out, craft, recordsOf(record)))
	book, err := excelize.OpenReader(&out)
	require.NoError(t, err)
	rows, err := book.GetRows("craft", excelize.Options{RawCellValue: true})
	require.NoError(t, err)
	require.Equal(t, [][]string{{"businessKey", "name.ru", "mass_kg", "crewed", "since"}, {"007", "=1+1", "1.5", "1", "45355"}}, rows)
	for address, want := range map[string]excelize.CellType{
		"B2": excelize.CellTypeInlineString, "C2": excelize.CellTypeUnset, "D2": excelize.CellTypeBool,
	} {
		got, err := book.GetCellType("craft", address)
		require.NoError(t, err)
		require.Equal(t, want, got, address)
	}

	record.Data = []byte(`{"code":"` + strings.Repeat("x", 40_000) + `"}`)
	require.ErrorContains(t, WriteWorkbook(io.Discard, craft, recordsOf(record)), `record "007": column "code" has more than 32767`)
	damaged := recordsOf(wire.Record{Key: "A", Damaged: true, Data: []byte("null")})
	require.ErrorContains(t, WriteWorkbook(io.Discard, craft, damaged), `record "A" is damaged`)
	require.ErrorContains(t, WriteJSONLines(io.Discard, damaged), `record "A" is damaged`)
}
