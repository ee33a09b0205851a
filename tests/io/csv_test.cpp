#include "support/files.h"

#include <random>

namespace spool::test {
namespace {

using Names = std::vector<std::string>;

class Csv : public FileTest {
 protected:
  io::Table load(const std::string& text, const io::CsvOptions& options = {}) const {
    return io::load_csv(write(text), options);
  }
};

/// Of Latin-1 text.
std::string utf16(const std::string& text, bool is_big) {
  std::string wide;
  for (const char letter : text) wide += is_big ? std::string{'\0', letter} : std::string{letter, '\0'};
  return wide;
}

TEST_F(Csv, EveryColumnOfAWideTableIsFoundAndRead) {
  constexpr int kColumns = 30;
  std::array<std::string, 3> lines;
  for (int k = 0; k < kColumns; ++k) {
    lines[0] += detail::concat(",Gene", k);
    lines[1] += detail::concat(",", k);
    lines[2] += detail::concat(",\"", -k, "\"");
  }
  const io::Table table = load(lines[0] + "\n" + lines[1] + "\n\n" + lines[2] + "\n");
  for (int k = 0; k < kColumns; ++k) {
    EXPECT_TRUE(equal(table.integers(detail::concat(k % 2 == 0 ? "Gene" : "gene", k)), tensor({k, -k})));
  }
}

TEST_F(Csv, EachWayOfSavingATableGivesTheSame) {
  const std::string clean = "name,größe,n\nZoë,1.5,1200\nBo,,-3\n";
  for (const std::string& text : Names{clean,
                                       "\xef\xbb\xbf" + clean,
                                       gzip(clean),
                                       "name,größe,n\r\nZoë,1.5,1200\r\nBo,NA,-3\x1a",
                                       "name,größe,n\rZoë,+15e-1,1200.0\rBo,#N/A,−3\r",
                                       "name\tgröße\tn\nZoë\t1.5\t1200\nBo\t\t-3\n",
                                       "name|größe|n\nZoë|1.5|1'200\nBo|null|-3\n",
                                       "name;größe;n\nZoë;1,5;1200\nBo;;-3\n",
                                       "name;größe;n\nZoë;1,5;1.200\nBo;;-3\n",
                                       "sep=;\nname;größe;n\nZoë;1,50;1 200,0\nBo;;-3\n",
                                       "name,größe,n\nZoë,1.5,\"1,200\"\nBo,,-3\n",
                                       "\"name\",\"größe\",\"n\"\n\"Zoë\",\"1,5\",\"1200\"\n\"Bo\",\"\",\"-3\"\n",
                                       " NAME , GRÖßE,N\u00a0\n \"Zoë\" ,\t1.5 , 1200\nBo, ,-3\n",
                                       "Pupils, 2024\nSource: \"the\" school\n\n" + clean,
                                       "Pupils,,\n,,\nExported,today,\n,,\n" + clean,
                                       "# a, b, c\n" + clean,
                                       "\n\nname,größe,n\n\nZoë,1.5,1200\n \nBo,,-3\n\n,,\n",
                                       "\"name\" \"größe\" \"n\"\n\"Zoë\" 1.5 1200\n\"Bo\" NA -3\n",
                                       "name,größe,n,\nZoë,1.5,1200,\nBo,,-3,\n",
                                       "name,größe,n\nZoë,1.5,1200,\nBo,,-3,\n",
                                       ",Pupils,,,\n,name,größe,n,\n,Zoë,1.5,1200,\n,Bo,,-3,\n"}) {
    SCOPED_TRACE(text);
    const io::Table table = load(text);
    EXPECT_EQ(table.names().size(), 3);
    EXPECT_EQ(table.text("name"), (Names{"Zoë", "Bo"}));
    EXPECT_TRUE(has_values(table.column("größe"), {1.5, kNan}));
    EXPECT_TRUE(has_values(table.matrix(), {1.5, 1200, kNan, -3}));
  }
}

TEST_F(Csv, ReadsTablesWithNoHeaderOrNoRowsOrOneColumn) {
  for (const char* text : {"1.5,2\n3,4", "1,5;2\n3;4", "Title\n1.5\t2\n3\t4", "a,1.5,2\nb,3,4", "# x,y\n1.5,2\n3,4"}) {
    EXPECT_TRUE(has_values(load(text).matrix(), {1.5, 2, 3, 4})) << text;
  }
  EXPECT_TRUE(has_values(load("NA,2\n3,4").column(0), {kNan, 3}));
  EXPECT_TRUE(has_values(load("x\n1\n\nNA\n-inf").column("x"), {1, kNan, -kInf}));
  EXPECT_TRUE(has_values(load("Title\n\nx\n1\n2").column("x"), {1, 2}));
  EXPECT_TRUE(has_values(load(",x\n0,5\n1,6").column("x"), {5, 6}));
  EXPECT_TRUE(has_values(load("  1   2\n3\t4 \n", {.delimiter = ' '}).matrix(), {1, 2, 3, 4}));
  EXPECT_EQ(load("x,y\n").matrix().sizes(), (Shape{0, 2}));
  EXPECT_EQ(load("Title,\na,b\nc,d\n").text("b"), Names{"d"});
}

TEST_F(Csv, NumbersOfEveryLengthAreRoundedCorrectly) {
  std::mt19937 bits(3);
  std::string text = "x\n";
  Values expected;
  for (int row = 0; row < 5000; ++row) {
    std::string cell(1 + row % 20, '0');
    for (char& digit : cell) digit = static_cast<char>('0' + bits() % 10);
    if (bits() % 4 != 0) cell.insert(bits() % (cell.size() + 1), ".");
    if (bits() % 2 != 0) cell.insert(0, "-");
    expected.push_back(std::stod(cell));
    text += cell + "\n";
  }
  EXPECT_TRUE(has_same_bits(load(text).column(0), tensor(expected, kFloat64)));
}

TEST_F(Csv, KeepsTextAndPicksColumns) {
  const io::Table table = load("a,A,note,day\n1,2,\"x, \"\"y\"\"\r\nz\",01.02.2024\n3,4,5\" nail,02.02.2024\n");
  EXPECT_EQ(table.text("NOTE"), (Names{"x, \"y\"\nz", "5\" nail"}));
  EXPECT_TRUE(has_values(table.matrix({"A", "a"}), {2, 1, 4, 3}));
  EXPECT_TRUE(has_values(table.matrix(), {1, 2, 3, 4}));
  EXPECT_TRUE(table.contains("Day") && !table.contains("week"));
  EXPECT_FAILS(table.column("b"), "load_csv", "no column 'b'; its header, on line 1, has 'a', 'A', 'note', 'day'");
  EXPECT_FAILS(table.column(4), "load_csv", "4 columns, and none at 4");
  EXPECT_FAILS(load("a,a\n1,2").column("a"), "load_csv", "at each of [0, 1]");
  EXPECT_FAILS(load("1,2").column("a"), "load_csv", "no header");
}

TEST_F(Csv, AWordAmongNumbersIsAnErrorWithItsLine) {
  const io::Table table = load("t,x,y\n\"a\nb\",1,2\n\nc,oops,3\n");
  EXPECT_TRUE(has_values(table.column("y"), {2, 3}));
  EXPECT_FAILS(table.column("x"), "load_csv", path + " has, in column 'x', 'oops' on line 5");
  EXPECT_FAILS(table.matrix(), "load_csv", "'oops' on line 5");
  EXPECT_FAILS(load("x\noops\n1\n2").matrix(), "load_csv", "'oops' on line 2");
  for (const std::string word : {"$5", "5%", "(5)", "5 kr", "1e999", "1.0D+00"}) {
    EXPECT_FAILS(load("x,y\n1," + word).matrix(), "load_csv", word + "' on line 2");
  }
  for (const std::string word : {"1e999", "0x10", "1.2.3", "--1", "+-1", "1 2", "1e", "-"}) {
    EXPECT_FAILS(load("x,y\n1,2\n1," + word).matrix(), "load_csv", word + "' on line 3");
  }
}

TEST_F(Csv, ADoubtIsAnErrorThatNamesTheOption) {
  EXPECT_FAILS(load("a;b\n1.234;5").matrix(), "load_csv", "'1.234' on line 2, whose mark may");
  EXPECT_TRUE(has_values(load("a;b\n1.234;5", {.decimal = ','}).matrix(), {1234, 5}));
  EXPECT_TRUE(has_values(load("a;b\n1.234;5", {.decimal = '.'}).matrix(), {1.234, 5}));
  EXPECT_FAILS(load("a,b\n\"1,234\",5").matrix(), "load_csv", "`decimal`");
  EXPECT_FAILS(load("a,b\n1.234,\"1,2\"").column("a"), "load_csv", "`decimal`");
  EXPECT_FAILS(load("a;b\n1.5;1\n2,5;1").matrix(), "load_csv", "'1.5' on line 2 and '2,5' on line 3");
  EXPECT_FAILS(load("x\n1,5\n2,5"), "load_csv", "one column with decimal commas");
  EXPECT_TRUE(has_values(load("x\n1,5\n2,5", {.decimal = ','}).column("x"), {1.5, 2.5}));
  EXPECT_TRUE(has_values(load("x\n1,5\n2,5", {.skip_lines = 1}).matrix(), {1, 5, 2, 5}));
  for (const char* text : {"1,oops\n2,3\n4,5", "land,2019,2020\nPeru,4,5", ",0,1\n0,7,8", ",0\n0,1.5",
                           "land,2020\nPeru,4", "id,1,2,3\nA,1.5,2,3", "a,b,\nA,x,1"}) {
    EXPECT_FAILS(load(text), "load_csv", "line 1 that may be a header or a row of data");
  }
  EXPECT_TRUE(has_values(load("land,2019,2020\nPeru,4,5", {.header = true}).column("2020"), {5}));
  const std::string totalled = "k,v\na,1\nb,2\nTOTAL,3\n";
  EXPECT_FAILS(load(totalled), "load_csv", "'TOTAL' on line 4, which may not be data; set the option `skip_footer`");
  EXPECT_FAILS(load(totalled + "Source: us,"), "load_csv", "`skip_footer` to 2");
  EXPECT_EQ(load(totalled, {.skip_footer = 0}).rows(), 3);
  EXPECT_EQ(load(totalled + "\nA note", {.skip_footer = 2}).text(0), (Names{"a", "b"}));
  EXPECT_FAILS(load("a,b\n1,2,3\n4,5,6"), "load_csv", "2 cells on line 1, and 3 in the rows below");
}

TEST_F(Csv, TellsATitleFromAHeader) {
  for (const char* text : {",v\nAnn,-\nBo,2\nCy,3", "id,v\n\nAnn,oops\nBo,2\nCy,3", "# id,v\nAnn,#DIV/0!\nBo,2\nCy,3",
                           "v\r\r\noops\r\r\n2\r\r\n3"}) {
    EXPECT_FAILS(load(text).column("v"), "load_csv", "which is not a number") << text;
  }
  for (const char* text :
       {"Report, May\nA;2,5\nB;4", "Report, May\nk;mass, kg\nA;2,5\nB;4,0", "Report,2024-05-01,\nk,l,v\nA,a,2.5\nB,b,4",
        "2024\nk,v\nA,2.5\nB,4", "Report,2024,\n\nk,l,v\nA,a,2.5\nB,b,4"}) {
    EXPECT_TRUE(has_values(load(text).matrix(), {2.5, 4})) << text;
  }
  EXPECT_TRUE(has_values(load("GDP,,\nland,2019,2020\nPeru,4,5", {.header = true}).matrix(), {4, 5}));
  EXPECT_FAILS(load("Report\nw\n1.5\n2.5").matrix(), "load_csv", "`skip_lines`");
  EXPECT_TRUE(has_values(load("Weight, kg\n1,5\n2,25", {.decimal = ','}).matrix(), {1.5, 2.25}));
  EXPECT_FAILS(load("0,05\n2,50"), "load_csv", "`decimal`");
  EXPECT_FAILS(load("w\n2\n1,5\n2,25\n3,75"), "load_csv", "`decimal`");
  EXPECT_FAILS(load("month;sales\n01.2024;1.234").column(1), "load_csv", "`decimal`");
  EXPECT_EQ(load("Ann,NA").rows(), 1);
  EXPECT_EQ(load("# of rooms\n1e-400").names()[0], "# of rooms");
  EXPECT_FAILS(load("a,b,c,\n1,2,3,\n4,6,\n7,8,9,"), "load_csv", "3 cells on line 3");
}

TEST_F(Csv, TextIsUtf8OrInTheEncodingThatIsNamed) {
  const std::string cyrillic = "\xe8\xec\xff,n\n\xc0\xed\xff,1.5\n";
  EXPECT_EQ(load(cyrillic, {.encoding = "WINDOWS-1251"}).text("имя"), Names{"Аня"});
  const io::Table bytes = load(cyrillic);
  EXPECT_TRUE(has_values(bytes.column("N"), {1.5}));
  EXPECT_TRUE(has_values(bytes.matrix(), {1.5}));
  EXPECT_FAILS(bytes.text(0), "load_csv", "on line 2, which is not UTF-8; set the option `encoding`");
  EXPECT_FAILS(bytes.names(), "load_csv", "`encoding`");
  EXPECT_FAILS(bytes.column("имя"), "load_csv", "`encoding`");
  EXPECT_FAILS(load("a;b\n1;2\xa0"
                    "000")
                   .matrix(),
               "load_csv", "`encoding`");
  for (const std::string& wide : {"\xff\xfe" + utf16("\xe9,n\n1,2", false), "\xfe\xff" + utf16("\xe9,n\n1,2", true)}) {
    EXPECT_TRUE(has_values(load(wide, {.encoding = "UTF-16"}).column("é"), {1}));
    EXPECT_FAILS(load(wide), "load_csv", "\"UTF-16\", set the option `encoding`");
  }
  EXPECT_FAILS(load(cyrillic, {.encoding = "UTF-8"}), "load_csv", "'UTF-8', at its byte 0");
  EXPECT_FAILS(load("1", {.encoding = "none"}), "load_csv", "`encoding` 'none'");
}

TEST_F(Csv, KeepsEveryRowAndDigit) {
  const io::Table rain = load("rain\n\"\"\n1.5\n\"\"\n2.5\n");
  EXPECT_TRUE(has_values(rain.column("rain"), {kNan, 1.5, kNan, 2.5}));
  EXPECT_EQ(rain.text(0), (Names{"", "1.5", "", "2.5"}));
  const std::string gapped = "a,b\n1,x\n,\n3,y\n,\n";
  EXPECT_FAILS(load(gapped), "load_csv", "above line 4, which may be missing values or a spacer");
  EXPECT_EQ(load(gapped, {.keep_empty_rows = true}).text(1), (Names{"x", "", "y"}));
  EXPECT_TRUE(has_values(load(gapped, {.keep_empty_rows = false}).matrix(), {1, 3}));
  const io::Table times = load("t,v\n1700000000000000001,9007199254740992\n1700000000000000101,2\n");
  EXPECT_FAILS(times.matrix(), "load_csv", "'1700000000000000001' on line 2, which float64 would round");
  EXPECT_TRUE(has_values(times.integers("t") - 1700000000000000000, {1, 101}));
  EXPECT_TRUE(has_values(times.column("v"), {0x1p53, 2}));
  EXPECT_FAILS(rain.integers(0), "load_csv", "'' in row 0");
  EXPECT_TRUE(has_values(load("rooms,sold\n3,True\n4,FALSE\n5,\n").matrix(), {3, 1, 4, 0, 5, kNan}));
  EXPECT_TRUE(has_values(load("n,answer\n1,true\n2,maybe").matrix(), {1, 2}));
  EXPECT_FAILS(load("a,b\n1,?\n2,3").matrix(), "load_csv", "`missing`");
  EXPECT_TRUE(has_values(load("?,2\n-999,3\n1,4", {.missing = {"?", "-999"}}).matrix(), {kNan, 2, kNan, 3, 1, 4}));
}

TEST_F(Csv, TellsAHeaderThatLooksLikeValues) {
  for (const char* text :
       {"400,410,420\n0.12,0.15,0.19\n0.11,0.14,0.21", "1.5,2,2.5,3\n3,1,2,7", "inf\n1\n2", "id,NA\nA,1"})
    EXPECT_FAILS(load(text), "load_csv", "may be a header or a row of data") << text;
  for (const char* text : {"1,2,3\n4,5,6\n7,8,9", "1,2,3,4\n5,6,7,8\n9,10,11,12", "0,0\n50,51\n50,52"})
    EXPECT_EQ(load(text).rows(), 3) << text;
  EXPECT_TRUE(has_values(load("year,inf\n1990,5.4").column("inf"), {5.4}));
  EXPECT_TRUE(has_values(load("g,False,True\na,10,3\nb,4,12").column("True"), {3, 12}));
  EXPECT_TRUE(has_values(load("id,Na\nA,140").column("Na"), {140}));
}

TEST_F(Csv, ReadsWhatNumPyAndRWrite) {
  EXPECT_TRUE(has_values(load("1.0e+00 2.0e+00\n3.0e+00 nan\n").matrix(), {1, 2, 3, kNan}));
  EXPECT_TRUE(has_values(load("# x y\n1.5 2\n3 4\n").matrix({"y", "x"}), {2, 1.5, 4, 3}));
  for (const char* text : {"\"x\" \"y\"\n\"a\" 1.5 2\n\"b\" 3 4\n", "\"x\",\"y\"\n\"1\",1.5,2\n\"2\",3,4\n"}) {
    EXPECT_TRUE(has_values(load(text).matrix({"x", "y"}), {1.5, 2, 3, 4})) << text;
    EXPECT_TRUE(has_values(load(text).matrix(), {1.5, 2, 3, 4})) << text;
  }
  EXPECT_TRUE(has_values(load("a\tb\n1\t1.5\t2\n2\t3\t4", {.header = true}).column("b"), {2, 4}));
  EXPECT_EQ(load("room\nRoom 1\nRoom 2").text(0), (Names{"Room 1", "Room 2"}));
  EXPECT_FAILS(load("1 234\n2 500").matrix(), "load_csv", "'1 234'");
}

TEST_F(Csv, RefusesBadFiles) {
  EXPECT_FAILS(load(" \n,\n"), "load_csv", path + " has no rows");
  EXPECT_FAILS(load("a,b\n1,2\n3,4\n5"), "load_csv", "1 cells on line 4");
  EXPECT_FAILS(load("a,b\n1,2\n3,4,5\n6,7"), "load_csv", "3 cells on line 3");
  EXPECT_FAILS(load("a,b\n1,\"2\n3,4"), "load_csv", "quote on line 2");
  EXPECT_FAILS(load(std::string("a,b\n1,\0", 7)), "load_csv", "not text");
  EXPECT_FAILS(load("PK\3\4"), "load_csv", "Excel");
  EXPECT_FAILS(load("1" + std::string(1 << 20, ',')), "load_csv", "limit");
  EXPECT_FAILS(load(gzip(std::string(1 << 25, '\n'))), "load_csv", "limit of 100 times");
  EXPECT_FAILS(load("1", {.decimal = ';'}), "load_csv", "';'");
}

}  // namespace
}  // namespace spool::test
