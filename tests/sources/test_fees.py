from recmodels.sources.fees import find_fee_items

PRODUCTS = "".join(f"a,{1000 + index},2024-01-01,Mug {index},1,5\n" for index in range(400))
HEADER = "user,item,time,title,quantity,price\n"


def test_fee_has_a_fee_title_or_two_signs(ingest_log):
    rows = [
        "a,2000,2024-01-01,Express Delivery,1,9",
        "b,2000,2024-01-01,Express Delivery,1,9",
        "a,2001,2024-01-01,Tin sign with a delivery van,1,9",
        "a,X9,2024-01-01,Blue teapot,1,9",
        "a,MKT,2024-01-01,Online market place commission,1,9",
        "a,9-9,2024-01-01,Goodwill,-1,9",
        "a,Z-Z,2024-01-01,Versand,1,0.5",
        "b,Z-Z,2024-01-01,Versand,1,40",
        "a,2002,2024-01-01,Vase,1,0.5",
        "b,2002,2024-01-01,Vase,1,40",
    ]
    result = ingest_log(HEADER + PRODUCTS + "\n".join(rows) + "\n", price="price")
    assert find_fee_items(result.log, result.catalogue)["item_id"].to_list() == ["2000", "Z-Z", "9-9", "MKT"]


def test_log_that_is_not_a_shops_has_no_fees(ingest_log):
    result = ingest_log("user,movie,title\na,1,The Deposit\n")
    assert find_fee_items(result.log, result.catalogue).is_empty()
