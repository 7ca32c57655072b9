use super::*;

const CLEAN: &str = "node,start,end\nb,2024-04-02T09:05:00Z,2024-04-13T21:30:00Z\na,2024-04-03T00:00:00Z,\n";

fn read(text: &str) -> Result<Vec<Incident>, String> {
    IncidentLog::read(text.as_bytes()).map(|log| log.incidents).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_file_as_spreadsheets_save_it_gives_the_same_incidents() {
    let clean = read(CLEAN).unwrap();
    assert_eq!((&*clean[0].node, clean[0].start, clean[1].end), ("b", Time::from_secs(1_712_048_700), None));
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        "\n,,,\nNote, END ,Node,Start,\n\"x, \"\"y\"\"\nz\",,'a,2024-04-03\n,,,\n,2024-04-13 21:30,b,2024-04-02 09:05,\n".into(),
        "node;start;end;note, and more\na;03.04.2024\nb;2.4.2024 9:05;13.04.24 21:30:00;1,5".into(),
        "node,start,end\nb,4/2/24 9:05,4/13/2024 9:30\u{202f}PM\na,4/3/2024,".into(),
        "node,start,end\nb,02/04/2024 09:05,13/04/2024 21:30\na,03-04-2024 00:00,".into(),
        "node,start,end\nb,\"Apr 2, 2024, 9:05 am\",13 April 2024 21:30 UTC\na,03-Apr-24,".into(),
        "node,start,end\nb,2024/04/02 11:05:00+02,2024-04-13 16:30:00.000 -0500\na,2024-04-03T05:30+05:30,".into(),
        "node,start,end\nb,1712048700,1713043800000\na,\"Wed, 03 Apr 2024 00:00:00 +0000\",".into(),
    ] {
        assert_eq!(read(&text).as_ref(), Ok(&clean), "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(IncidentLog::read(&utf16[..]).unwrap(), IncidentLog { incidents: clean, assumes_utc: false });
}

#[test]
fn what_is_ambiguous_or_wrong_is_refused_with_its_row_and_cause() {
    for (rows, expected) in [
        ("", "no incident"),
        ("\n\r\na,3/4/2024 10:00,", "row 4: start: 3/4/2024 could have its day or its month first"),
        ("a,13/4/2024,\nb,4/13/2024,", "row 3: its day and month are in another order than those of row 2"),
        ("a,24/03/15,", "row 2: start: \"24/03/15\" is not a date"),
        ("a,45383.5,", "row 2: start: 45383.5 is a number"),
        ("a,1.71205E+12,", "is a number"),
        ("a,2024-04-02 10:00 CST,", "row 2: start: \"2024-04-02 10:00 CST\" is not a date"),
        ("a,14 Mar 2024 10:00 CEST,", "row 2: start"),
        ("a,31 Dec 1900 10:00 GMT,", "row 2: start: the year 1900"),
        ("a,2024-02-30,", "row 2: start"),
        ("a,2024-04-02,2024-04-01", "row 2: it ends before it starts"),
        (",2024-04-02,", "row 2: node is empty"),
        ("a\u{c}b,2024-04-02,", "row 2: node has a line break or a control character"),
        ("\"a\nb\",2024-04-02,", "row 2: node has a line break"),
        ("a,,2024-04-02", "row 2: start is empty"),
        ("a,Apr 2, 2024,2024-04-03", "row 2: it has more cells than the header"),
        ("a,2024-04-02,\"\nb,2024-04-03,\n", "row 2"),
        ("a,2004-04-02,\nb,2024-04-02,", "row 3: it is more than the limit of 10 years"),
    ] {
        let error = read(&format!("node,start,end\n{rows}")).unwrap_err();
        assert!(error.contains(expected), "{rows:?}: {error}");
    }
    for (text, expected) in [
        ("", "the file is empty"),
        ("host;start;end", "row 1: the header has no column node, only: host, start, end"),
        ("node,start,end,note\r\na,2024-04-02,,\"x\ny\"\r\n\r\nb,,,", "row 4: start is empty"),
        ("node,start,end,agent\na,2024-04-02,,a b", "row 2: agent"),
        ("node,start,end,Start", "row 1: two columns are named start"),
        ("node,start,end,note\na,2024-04-02,,\"open\nb,2024-04-03,,", "row 2: a quote is not closed"),
    ] {
        assert!(read(text).unwrap_err().contains(expected), "{text}: {:?}", read(text));
    }
    assert!(IncidentLog::read(std::io::repeat(b'a')).unwrap_err().to_string().contains("limit of 64 MiB"));
}
